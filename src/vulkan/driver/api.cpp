#include "vulkan/driver/api.h"

#include <atomic>
#include <cstdlib>
#include <optional>

#include "base/fail.h"
#include "base/os/library.h"
#include "base/os/names.h"
#include "base/os/process.h"

namespace headrace::vulkan {
namespace {

/// What becomes of the drivers as the process forks and exits.
struct Lifetime {
  ExitGate gate;
  std::atomic<bool> is_forked_child = false;
  std::atomic<bool> has_ended = false;
  std::atomic<void (*)()> finish = nullptr;
};

constinit Lifetime lifetime;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

void close_gate() {
  if (lifetime.is_forked_child) return;
  lifetime.gate.close();
  if (const auto finish = lifetime.finish.load()) finish();
}

// From the start, since the process may exit while another thread is loading the drivers.
[[gnu::constructor]] void watch_for_exit() { at_start_of_exit(close_gate); }

std::string explain(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "it is out of memory";
    case VK_ERROR_TOO_MANY_OBJECTS: return "the driver allows no more allocations";
    case VK_ERROR_DEVICE_LOST:
      return "the device was lost, as after a fault or a reset; restart the process";
    default: return text("the driver reports VkResult {}", static_cast<int>(result));
  }
}

template <class Function>
void bind(const Api& api, Function& function, const char* name) {
  function = reinterpret_cast<Function>(api.vkGetInstanceProcAddr(api.instance, name));
  if (function == nullptr) fail(ErrorKind::device, "{} is too old: it lacks {}", api.path, name);
}

void create_instance(Api& api) {
  PFN_vkEnumerateInstanceVersion get_version = nullptr;
  PFN_vkCreateInstance create = nullptr;
  bind(api, get_version, "vkEnumerateInstanceVersion");
  bind(api, create, "vkCreateInstance");
  get_version(&api.version);
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "headrace",
                                      .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  const VkResult result = create(&info, nullptr, &api.instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
    fail(ErrorKind::device,
         "the Vulkan loader finds no driver; install the GPU's, such as mesa-vulkan-drivers");
  }
  if (result != VK_SUCCESS) fail(ErrorKind::device, "Vulkan did not start: {}", explain(result));
}

Api open_loader() {
  os::Library::Failure failure;
  const std::optional<os::Library> library =
      os::Library::try_open(os::kNames.vulkan_loader, &failure);
  if (!library && failure.is_absent) {
    fail(ErrorKind::device,
         "the Vulkan loader ({}) was not found; install it with the GPU's driver",
         os::kNames.vulkan_loader);
  }
  if (!library)
    fail(ErrorKind::device, "{} cannot be loaded: {}", os::kNames.vulkan_loader, failure.reason);

  Api api{.path = library->path().string()};
  api.vkGetInstanceProcAddr = library->function<PFN_vkGetInstanceProcAddr>("vkGetInstanceProcAddr");
  if (api.vkGetInstanceProcAddr == nullptr)
    fail(ErrorKind::device, "{} is not a Vulkan loader", api.path);
  create_instance(api);
#define HEADRACE_BIND(name) bind(api, api.name, #name);
  HEADRACE_VULKAN_FUNCTIONS(HEADRACE_BIND)
#undef HEADRACE_BIND

  os::call_in_forked_children([] { lifetime.is_forked_child = true; });
  // Registered after the drivers' own handlers, so that it runs before them.
  std::atexit([] {
    close_gate();
    lifetime.has_ended = true;
  });
  return api;
}

}  // namespace

// Never destroyed, since a model may be dropped at any point of the process's exit.
const Api& api() {
  static const Api* const loaded = new Api(open_loader());
  return *loaded;
}

DriverScope::DriverScope() : pass_(lifetime.gate) {
  if (lifetime.is_forked_child) {
    fail(ErrorKind::device,
         "Vulkan cannot be used in a process forked after its parent used it; start workers with "
         "'spawn'");
  }
  if (lifetime.has_ended) fail(ErrorKind::device, "Vulkan has shut down, as the process exits");
}

ExitGate& exit_gate() { return lifetime.gate; }

void close_gate_before_newest_statics() { std::atexit(close_gate); }

void before_drivers_exit(void (*finish)()) { lifetime.finish = finish; }

void check(VkResult result, std::string_view action) {
  if (result >= VK_SUCCESS) return;
  const bool lacks_memory = result == VK_ERROR_OUT_OF_HOST_MEMORY ||
                            result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
                            result == VK_ERROR_TOO_MANY_OBJECTS;
  fail(lacks_memory ? ErrorKind::out_of_memory : ErrorKind::device, "cannot {} on the GPU: {}",
       action, explain(result));
}

}  // namespace headrace::vulkan
