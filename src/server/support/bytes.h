#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace headrace::server {

/// Bytes and what keeps them alive, so that a tensor reaches the socket without a copy.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes holding(std::string bytes) {
    auto owner = std::make_shared<const std::string>(std::move(bytes));
    return {*owner, owner};
  }
};

/// One message, in pieces.
using Payload = std::vector<Bytes>;

inline size_t total_size(const Payload& payload) {
  size_t size = 0;
  for (const Bytes& piece : payload) size += piece.view.size();
  return size;
}

}  // namespace headrace::server
