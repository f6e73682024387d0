#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::ops {

/// A pattern over UTF-8. Any number of threads may use one.
class Regex {
 public:
  explicit Regex(const std::string& pattern);

 private:
  friend class Matcher;

  std::shared_ptr<void> code_;
};

/// One thread's memory for matching. It never backtracks, and of matches that start together finds
/// the longest.
class Matcher {
 public:
  Matcher();

  bool matches_whole(const Regex& regex, std::string_view subject);
  /// Every match that overlaps no earlier one, but for an empty one at the very end.
  void add_matches(const Regex& regex, std::string_view subject,
                   std::vector<std::string_view>& matches);

 private:
  std::optional<std::string_view> search(const Regex& regex, std::string_view subject, size_t start,
                                         uint32_t options);

  std::shared_ptr<void> found_;
  std::vector<int> states_;
};

}  // namespace headrace::ops
