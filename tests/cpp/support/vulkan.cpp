#include "support/vulkan.h"

#include <cstdlib>
#include <string>

namespace headrace::test {

vulkan::BackendOptions vulkan_options(bool is_plain) {
  const char* listed = std::getenv("HEADRACE_TEST_VULKAN_WITHOUT");
  std::string names = listed != nullptr ? listed : "";
  if (is_plain) names += ",matrices,subgroups,float16,dot_products";
  const auto restrict_features = [names](vulkan::Features& features) {
    const auto lacks = [&](const char* name) { return names.find(name) != std::string::npos; };
    if (lacks("matrices") || lacks("subgroups") || lacks("float16"))
      features.cooperative_matrices.clear();
    if (lacks("subgroups")) features.subgroup_arithmetic = false;
    if (lacks("subgroups")) features.subgroup_size = 0;
    if (lacks("float16")) features.float16 = false;
    if (lacks("float64")) features.float64 = false;
    if (lacks("dot_products")) features.integer_dot_product = false;
  };
  return {.restrict_features = restrict_features};
}

}  // namespace headrace::test
