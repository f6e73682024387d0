#pragma once

#include <string>

namespace headrace {

/// An output stream of RapidJSON's kind that fills a string.
struct StringSink {
  using Ch = char;
  void Put(char byte) { text += byte; }
  void Flush() {}

  std::string text;
};

}  // namespace headrace
