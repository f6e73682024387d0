#pragma once

#include <string>
#include <utility>

#include "base/fail.h"
#include "plan/platform.h"

namespace headrace::plan {

/// A kind of device that this build leaves out. Every use fails with one message.
class AbsentPlatform : public Platform {
 public:
  explicit AbsentPlatform(std::string message) : message_(std::move(message)) {}

  bool may_be_default() const final { return false; }
  void check_health(int /*index*/) const final { refuse(); }
  std::unique_ptr<Backend> make_backend(int /*index*/,
                                        const SessionOptions& /*options*/) const final {
    refuse();
  }
  Tensor allocate(int /*index*/, DType /*dtype*/, std::vector<int64_t> /*shape*/) const final {
    refuse();
  }
  Tensor allocate_pinned(int /*index*/, DType /*dtype*/,
                         std::vector<int64_t> /*shape*/) const final {
    refuse();
  }
  Tensor open_shared_memory(int /*index*/, std::span<const std::byte> /*handle*/,
                            size_t /*bytes*/) const final {
    refuse();
  }
  void synchronize(int /*index*/, std::optional<Stream> /*stream*/) const final { refuse(); }
  void copy(const Tensor& /*source*/, const Tensor& /*target*/) const final { refuse(); }

 private:
  [[noreturn]] void refuse() const { fail(ErrorKind::device, "{}", message_); }

  std::string message_;
};

}  // namespace headrace::plan
