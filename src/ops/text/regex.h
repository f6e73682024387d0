#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::ops {

/// A pattern over UTF-8. Matching never backtracks, and of matches that start together finds the
/// longest. Any number of threads may use one.
class Regex {
 public:
  explicit Regex(const std::string& pattern);

  bool matches_whole(std::string_view subject) const;
  /// Every match that overlaps no earlier one, but for an empty one at the very end.
  std::vector<std::string_view> matches_in(std::string_view subject) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace headrace::ops
