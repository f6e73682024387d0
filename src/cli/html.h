#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>
#include <string_view>

namespace headrace::cli {

/// Markup. Only `html` makes any, and from literals, so a name in a model cannot become it.
class Html {
 public:
  template <class... Args>
  friend Html html(const char* pattern, const Args&... arguments);

  Html& operator+=(const Html& more) { return markup_ += more.markup_, *this; }
  const std::string& markup() const { return markup_; }

 private:
  static std::string printable(const Html& inner) { return inner.markup_; }
  static std::string printable(std::string_view text);
  template <class T>
    requires std::integral<T> || std::floating_point<T>
  static T printable(T number) {
    return number;
  }

  std::string markup_;
};

/// `fmt::format`, with each string escaped for an element's text or an attribute in quotes.
template <class... Args>
Html html(const char* pattern, const Args&... arguments) {
  Html result;
  result.markup_ = fmt::format(fmt::runtime(pattern), Html::printable(arguments)...);
  return result;
}

inline std::string Html::printable(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  std::string escaped;
  for (const char letter : text) {
    if (kSpecial.find(letter) == std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += fmt::format("&#{};", int{letter});
    }
  }
  return escaped;
}

}  // namespace headrace::cli
