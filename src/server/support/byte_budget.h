#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "support/bytes.h"

namespace headrace::server {

/// Bounds the memory of the requests that are arriving, waiting or running, and of the answers
/// that are not yet sent. A request may grow while the others leave any room, so one that is larger
/// than the whole budget is still served.
class ByteBudget {
 public:
  /// What one request holds. It is given back when this is destroyed or assigned to.
  class Share {
   public:
    /// Of no budget, and so without limit.
    Share() = default;
    explicit Share(ByteBudget& budget) : budget_(&budget) {}
    Share(Share&& other) noexcept : budget_(other.budget_), held_(std::exchange(other.held_, 0)) {}
    Share& operator=(Share&& other) noexcept;
    ~Share() { release(); }

    /// Refuses if it could not now grow to `bytes`.
    void require_room(size_t bytes) const;
    /// Refuses likewise, and then stays as it was.
    void resize(size_t bytes);
    /// Tells whether it could.
    bool try_resize(size_t bytes);
    void release();

   private:
    void require_room(size_t bytes, size_t used) const;

    ByteBudget* budget_ = nullptr;
    size_t held_ = 0;
  };

  explicit ByteBudget(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }

  /// An answer of this size counts while the result is kept.
  std::shared_ptr<const void> count_unsent(size_t size);
  /// Adds an empty piece to an answer, which counts for as long as that piece is kept.
  void count_unsent(Payload& answer);
  /// Refuses an answer of `bytes` if those that are not yet sent hold so many times the budget.
  void require_room_for_answer(size_t bytes, size_t budgets) const;

 private:
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
  std::atomic<size_t> unsent_ = 0;  ///< The answers' part of that.
};

}  // namespace headrace::server
