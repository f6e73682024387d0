// Prints the section of docs/operators.md that lists the operator table.
#include <algorithm>
#include <iostream>
#include <map>
#include <utility>

#include "ops/families.h"

namespace headrace {
namespace {

std::string wrapped(const std::vector<std::string>& items) {
  constexpr size_t kWidth = 100;
  std::string lines, line;
  for (const std::string& item : items) {
    if (line.size() + item.size() + 2 > kWidth) lines += std::exchange(line, "") + '\n';
    line += text("{}{}{}", line.empty() ? "" : " ", item, &item == &items.back() ? "." : ",");
  }
  return lines + line;
}

void print_list() {
  // If has no row, since lowering itself follows the branch.
  std::map<std::string, std::vector<std::string>> by_domain{{"ai.onnx", {"If"}}};
  for (const auto& [name, op] : ops::builtin_operators().rows()) {
    const size_t dot = name.rfind('.');
    const std::string domain(dot == std::string_view::npos ? "ai.onnx" : name.substr(0, dot));
    const std::string_view type = name.substr(dot + 1);
    by_domain[domain].push_back(op->since > 1 ? text("{} (from {})", type, op->since)
                                              : std::string(type));
  }
  for (auto& [domain, types] : by_domain) {
    std::ranges::sort(types);
    std::cout << text("\n### `{}` ({})\n\n{}\n", domain, types.size(), wrapped(types));
  }
}

}  // namespace
}  // namespace headrace

int main() { headrace::print_list(); }
