#include <cstdlib>
#include <filesystem>
#include <string>

namespace headrace::test {
namespace {

// tools/setup.sh installs lavapipe and the validation layers there. The caller's own
// settings stand, and on a machine without that folder the tests take what the system has.
[[gnu::constructor]] void use_test_drivers() {
  const std::filesystem::path root = HEADRACE_VULKAN_TOOLS;
  if (!exists(root)) return;
  const auto suggest = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), /*replace=*/0);
  };
  suggest("VK_ADD_DRIVER_FILES", (root / "share/vulkan/icd.d").string());
  suggest("VK_ADD_LAYER_PATH", (root / "share/vulkan/explicit_layer.d").string());
  suggest("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation");
  suggest("VK_LAYER_VALIDATE_SYNC", "1");
  // A finding ends the process.
  suggest("VK_LAYER_DEBUG_ACTION", "VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK");
  suggest("VK_LAYER_REPORT_FLAGS", "error");
}

}  // namespace
}  // namespace headrace::test
