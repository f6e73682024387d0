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

Matcher::Matcher() : states_(128) {
  found_ =
      std::shared_ptr<pcre2_match_data>(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
}

std::optional<std::string_view> Matcher::search(const Regex& regex, std::string_view subject,
                                                size_t start, uint32_t options) {
  auto* found = static_cast<pcre2_match_data*>(found_.get());
  // The whole subject is checked for UTF-8 by the first search.
  if (start > 0) options |= PCRE2_NO_UTF_CHECK;
  while (true) {
    const int status = pcre2_dfa_match(static_cast<const pcre2_code*>(regex.code_.get()),
                                       units_of(subject), subject.size(), start, options, found,
                                       nullptr, states_.data(), states_.size());
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status >= 0) break;
    if (status != PCRE2_ERROR_DFA_WSSIZE) {
      fail(ErrorKind::invalid_argument, "a string cannot be matched: {}", message_of(status));
    }
    states_.resize(4 * states_.size());
  }
  const size_t* ends = pcre2_get_ovector_pointer(found);
  return subject.substr(ends[0], ends[1] - ends[0]);
}

bool Matcher::matches_whole(const Regex& regex, std::string_view subject) {
  const auto match = search(regex, subject, 0, PCRE2_ANCHORED);
  return match && match->size() == subject.size();
}

void Matcher::add_matches(const Regex& regex, std::string_view subject,
                          std::vector<std::string_view>& matches) {
  for (size_t start = 0; start < subject.size();) {
    const auto match = search(regex, subject, start, 0);
    if (!match || match->begin() == subject.end()) break;
    matches.push_back(*match);
    start = match->end() - subject.begin();
    if (match->empty()) start += first_character(subject.substr(start)).bytes.size();
  }
}

}  // namespace headrace::ops
