#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace headrace::server {

/// The `parameters` of a request, a response or a tensor.
class Parameters {
 public:
  using Value = std::variant<bool, int64_t, uint64_t, double, std::string>;

  void add(std::string name, Value value) {
    items_.emplace_back(std::move(name), std::move(value));
  }

  bool empty() const { return items_.empty(); }
  size_t byte_count() const;
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  const Value* find(std::string_view name) const;
  // Each of these refuses a value of another type.
  std::optional<bool> flag(std::string_view name) const;
  std::optional<uint64_t> count(std::string_view name) const;
  const std::string* string(std::string_view name) const;

 private:
  std::vector<std::pair<std::string, Value>> items_;
};

}  // namespace headrace::server
