// ONNX names RE2's syntax, which is PCRE2's without backtracking. Of the two libraries, only
// PCRE2 comes in a static form that a shared library can hold.
#include "ops/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/fail.h"
#include "encoding/utf8.h"

namespace headrace::ops {
namespace {

std::string message_of(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

/// Searches one string.
class Search {
 public:
  Search(const void* code, std::string_view subject)
      : code_(static_cast<const pcre2_code*>(code)), subject_(subject) {}

  std::optional<std::string_view> from(size_t start, uint32_t options) {
    // The whole subject is checked for UTF-8 by the first search.
    if (start > 0) options |= PCRE2_NO_UTF_CHECK;
    while (true) {
      const int status = pcre2_dfa_match(code_, units_of(subject_), subject_.size(), start, options,
                                         found_.get(), nullptr, states_.data(), states_.size());
      if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
      if (status >= 0) break;
      if (status != PCRE2_ERROR_DFA_WSSIZE) {
        fail(ErrorKind::invalid_argument, "a string cannot be matched: {}", message_of(status));
      }
      states_.resize(4 * states_.size());
    }
    const size_t* ends = pcre2_get_ovector_pointer(found_.get());
    return subject_.substr(ends[0], ends[1] - ends[0]);
  }

 private:
  const pcre2_code* code_;
  std::string_view subject_;
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> found_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::vector<int> states_ = std::vector<int>(128);
};

}  // namespace

Regex::Regex(const std::string& pattern) {
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(units_of(pattern), pattern.size(),
                                   PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS, &error,
                                   &offset, nullptr);
  if (code == nullptr) {
    fail(ErrorKind::invalid_model, "the pattern '{}' is not valid: {}", pattern, message_of(error));
  }
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

bool Regex::matches_whole(std::string_view subject) const {
  const auto match = Search(code_.get(), subject).from(0, PCRE2_ANCHORED);
  return match && match->size() == subject.size();
}

std::vector<std::string_view> Regex::matches_in(std::string_view subject) const {
  std::vector<std::string_view> matches;
  Search search(code_.get(), subject);
  for (size_t start = 0; start < subject.size();) {
    const auto match = search.from(start, 0);
    if (!match || match->begin() == subject.end()) break;
    matches.push_back(*match);
    start = match->end() - subject.begin();
    if (match->empty()) start += first_character(subject.substr(start)).bytes.size();
  }
  return matches;
}

}  // namespace headrace::ops
