#include "vulkan/driver/physical_device.h"

#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "base/fail.h"
#include "vulkan/driver/cooperative_matrix.h"

namespace headrace::vulkan {
namespace {

using Type = SystemInfo::VulkanDevice::Type;
using Extensions = std::set<std::string, std::less<>>;

constexpr uint32_t kNvidia = 0x10de;

Extensions extensions_of(VkPhysicalDevice handle) {
  const auto list = [&](uint32_t* count, VkExtensionProperties* items) {
    api().vkEnumerateDeviceExtensionProperties(handle, nullptr, count, items);
  };
  Extensions names;
  for (const VkExtensionProperties& extension : enumerate<VkExtensionProperties>(list))
    names.emplace(std::data(extension.extensionName));
  return names;
}

template <class Properties>
Properties properties_of(VkPhysicalDevice handle, Properties properties) {
  VkPhysicalDeviceProperties2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &properties};
  api().vkGetPhysicalDeviceProperties2(handle, &head);
  return properties;
}

template <class Support>
Support features_of(VkPhysicalDevice handle, Support support) {
  VkPhysicalDeviceFeatures2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &support};
  api().vkGetPhysicalDeviceFeatures2(handle, &head);
  return support;
}

Type type_of(VkPhysicalDeviceType type) {
  switch (type) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return Type::discrete;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return Type::integrated;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return Type::software;
    default: return Type::other;
  }
}

size_t local_bytes(const VkPhysicalDeviceMemoryProperties& memory) {
  size_t most = 0;
  for (const VkMemoryHeap& heap : std::span(memory.memoryHeaps).first(memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0)
      most = std::max<size_t>(most, heap.size);
  }
  return most;
}

// One that does no graphics leaves the desktop its own queue.
bool choose_queue_family(PhysicalDevice& device) {
  const auto families = enumerate<VkQueueFamilyProperties>([&](uint32_t* count, auto... items) {
    api().vkGetPhysicalDeviceQueueFamilyProperties(device.handle, count, items...);
  });
  const auto merit = [](const VkQueueFamilyProperties& family) {
    return std::array{(family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0,
                      family.timestampValidBits > 0,
                      (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0};
  };
  const auto best = std::ranges::max_element(families, {}, merit);
  if (best == families.end()) return false;
  device.queue_family = static_cast<uint32_t>(best - families.begin());
  device.queues = *best;
  return (best->queueFlags & VK_QUEUE_COMPUTE_BIT) != 0;
}

VkPhysicalDeviceFloatControlsProperties float_controls_of(const PhysicalDevice& device) {
  return properties_of<VkPhysicalDeviceFloatControlsProperties>(
      device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES});
}

int widest_workgroup(const PhysicalDevice& device) {
  return static_cast<int>(std::min(device.limits.maxComputeWorkGroupInvocations,
                                   device.limits.maxComputeWorkGroupSize[0]));
}

std::vector<std::string> missing_features(const PhysicalDevice& device) {
  constexpr uint32_t kLeastSharedBytes = 32 << 10;
  constexpr int kLeastThreads = 512;
  const std::array<std::pair<const char*, VkBool32>, 11> needed{{
      {"bufferDeviceAddress", device.features12.bufferDeviceAddress},
      {"shaderInt64", device.features10.shaderInt64},
      {"shaderInt16", device.features10.shaderInt16},
      {"shaderInt8", device.features12.shaderInt8},
      {"storageBuffer16BitAccess", device.features11.storageBuffer16BitAccess},
      {"storageBuffer8BitAccess", device.features12.storageBuffer8BitAccess},
      {"scalarBlockLayout", device.features12.scalarBlockLayout},
      {"timelineSemaphore", device.features12.timelineSemaphore},
      {"shaderSignedZeroInfNanPreserveFloat32",
       float_controls_of(device).shaderSignedZeroInfNanPreserveFloat32},
      {"32 kB of shared memory", device.limits.maxComputeSharedMemorySize >= kLeastSharedBytes},
      {"workgroups of 512", widest_workgroup(device) >= kLeastThreads},
  }};
  std::vector<std::string> missing;
  for (const auto& [name, is_there] : needed) {
    if (is_there == VK_FALSE) missing.emplace_back(name);
  }
  return missing;
}

bool has_subgroup_arithmetic(const VkPhysicalDeviceVulkan11Properties& properties) {
  constexpr VkSubgroupFeatureFlags kNeeded = VK_SUBGROUP_FEATURE_BASIC_BIT |
                                             VK_SUBGROUP_FEATURE_ARITHMETIC_BIT |
                                             VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  return (properties.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
         (properties.subgroupSupportedOperations & kNeeded) == kNeeded;
}

void choose_subgroup_size(PhysicalDevice& device) {
  constexpr uint32_t kPreferredSize = 32;  // NVIDIA's, and that of RDNA's own instructions.
  constexpr uint32_t kLargestSize = 64;
  const auto support = features_of<VkPhysicalDeviceSubgroupSizeControlFeatures>(
      device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES});
  const auto sizes = properties_of<VkPhysicalDeviceSubgroupSizeControlProperties>(
      device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES});
  const bool has_choice = sizes.minSubgroupSize != sizes.maxSubgroupSize;
  const bool can_choose = support.subgroupSizeControl == VK_TRUE &&
                          (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  if (support.computeFullSubgroups == VK_FALSE || (has_choice && !can_choose)) return;
  const uint32_t size = std::clamp(kPreferredSize, sizes.minSubgroupSize, sizes.maxSubgroupSize);
  if (size > kLargestSize) return;
  device.fills_subgroups = true;
  device.pins_subgroups = has_choice;
  device.features.subgroup_size = static_cast<int>(size);
  if (has_choice) {
    device.features.max_threads = static_cast<int>(std::min<uint64_t>(
        device.features.max_threads, uint64_t{size} * sizes.maxComputeWorkgroupSubgroups));
  }
}

std::vector<MatrixShape> matrix_shapes(const PhysicalDevice& device) {
  using namespace cooperative_matrix;
  const auto list =
      reinterpret_cast<ListProducts>(api().vkGetInstanceProcAddr(api().instance, kListFunction));
  const bool has_groundwork = device.features.float16 && device.fills_subgroups &&
                              device.features12.vulkanMemoryModel == VK_TRUE &&
                              device.features12.vulkanMemoryModelDeviceScope == VK_TRUE;
  if (list == nullptr || !has_groundwork ||
      features_of(device.handle, Support{}).is_supported == VK_FALSE)
    return {};
  std::vector<MatrixShape> shapes;
  for (const Product& product : enumerate<Product>(
           [&](uint32_t* count, Product* items) { list(device.handle, count, items); })) {
    if (product.a_type == kFloat16 && product.b_type == kFloat16 && product.c_type == kFloat32 &&
        product.result_type == kFloat32 && product.scope == kSubgroupScope)
      shapes.push_back({product.m, product.n, product.k});
  }
  return shapes;
}

int count_compute_units(const PhysicalDevice& device, const Extensions& extensions) {
  constexpr int kOfACard = 32;
  constexpr int kOfAnyOther = 8;
  if (extensions.contains(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
    const auto cores = properties_of<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
        device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV});
    return static_cast<int>(cores.shaderSMCount);
  }
  if (extensions.contains(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
    const auto cores = properties_of<VkPhysicalDeviceShaderCoreProperties2AMD>(
        device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD});
    if (cores.activeComputeUnitCount > 0) return static_cast<int>(cores.activeComputeUnitCount);
  }
  return device.info.type == Type::discrete ? kOfACard : kOfAnyOther;
}

void read_core_features(PhysicalDevice& device) {
  VkPhysicalDeviceFeatures2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  api().vkGetPhysicalDeviceFeatures2(device.handle, &head);
  device.features10 = head.features;
  device.features11 = features_of<VkPhysicalDeviceVulkan11Features>(
      device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES});
  device.features12 = features_of<VkPhysicalDeviceVulkan12Features>(
      device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES});
}

void read_optional_features(PhysicalDevice& device) {
  const Extensions extensions = extensions_of(device.handle);
  const auto properties11 = properties_of<VkPhysicalDeviceVulkan11Properties>(
      device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES});
  device.most_allocation_bytes = properties11.maxMemoryAllocationSize;
  const VkPhysicalDeviceFloatControlsProperties floats = float_controls_of(device);
  device.features = {
      .float64 = device.features10.shaderFloat64 == VK_TRUE &&
                 floats.shaderSignedZeroInfNanPreserveFloat64 == VK_TRUE,
      .float16 = device.features12.shaderFloat16 == VK_TRUE &&
                 floats.shaderRoundingModeRTEFloat16 == VK_TRUE &&
                 floats.shaderSignedZeroInfNanPreserveFloat16 == VK_TRUE,
      .subgroup_arithmetic = has_subgroup_arithmetic(properties11) &&
                             device.features12.shaderSubgroupExtendedTypes == VK_TRUE,
      .shared_bytes = static_cast<int>(device.limits.maxComputeSharedMemorySize),
      .max_threads = widest_workgroup(device),
      .compute_units = count_compute_units(device, extensions),
      .is_software = device.info.type == Type::software};
  if (extensions.contains(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME))
    choose_subgroup_size(device);
  if (extensions.contains(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    const auto support = features_of<VkPhysicalDeviceShaderIntegerDotProductFeatures>(
        device.handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES});
    device.features.integer_dot_product = support.shaderIntegerDotProduct == VK_TRUE;
  }
  if (extensions.contains(cooperative_matrix::kExtension))
    device.features.cooperative_matrices = matrix_shapes(device);
}

PhysicalDevice survey(VkPhysicalDevice handle) {
  VkPhysicalDeviceProperties2 head{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  api().vkGetPhysicalDeviceProperties2(handle, &head);
  const VkPhysicalDeviceProperties& properties = head.properties;
  PhysicalDevice device{.handle = handle, .limits = properties.limits};
  api().vkGetPhysicalDeviceMemoryProperties(handle, &device.memory);
  device.info = {.name = std::data(properties.deviceName),
                 .type = type_of(properties.deviceType),
                 .memory_bytes = local_bytes(device.memory)};
  if (properties.apiVersion < VK_API_VERSION_1_2) {
    device.info.problem = text("its driver has Vulkan 1.{}, but 1.2 is needed",
                               VK_API_VERSION_MINOR(properties.apiVersion));
    return device;
  }

  const auto driver = properties_of<VkPhysicalDeviceDriverProperties>(
      handle, {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES});
  device.info.driver = text("{} {}", std::data(driver.driverName), std::data(driver.driverInfo));
  device.driver_key = key_of(properties.vendorID, properties.deviceID, properties.driverVersion,
                             std::span(properties.pipelineCacheUUID));
  read_core_features(device);
  std::vector<std::string> missing = missing_features(device);
  if (!choose_queue_family(device)) missing.emplace_back("a compute queue");
  if (missing.empty()) {
    read_optional_features(device);
    device.features.holds_large_products = properties.vendorID == kNvidia;
  } else {
    device.info.problem = text("it lacks {}", join(missing, ", "));
  }
  return device;
}

std::vector<PhysicalDevice> survey_all() {
  const DriverScope scope;
  const auto list = [](uint32_t* count, VkPhysicalDevice* items) {
    api().vkEnumeratePhysicalDevices(api().instance, count, items);
  };
  std::vector<PhysicalDevice> devices;
  for (VkPhysicalDevice handle : enumerate<VkPhysicalDevice>(list))
    devices.push_back(survey(handle));
  std::ranges::stable_sort(devices, {}, [](const PhysicalDevice& device) {
    return std::tuple(!device.info.problem.empty(), device.features.is_software, device.info.type);
  });
  return devices;
}

}  // namespace

const std::vector<PhysicalDevice>& physical_devices() {
  const ExitGate::Pass pass(exit_gate());
  static const auto* const devices = new std::vector(survey_all());
  if (devices->empty()) fail(ErrorKind::device, "the Vulkan drivers find no device");
  return *devices;
}

const PhysicalDevice& usable_device(int index) {
  const std::vector<PhysicalDevice>& devices = physical_devices();
  if (index < 0 || index >= std::ssize(devices))
    fail(ErrorKind::device, "there is no device {}: the drivers find {}", index, devices.size());
  const SystemInfo::VulkanDevice& info = devices[index].info;
  if (!info.problem.empty())
    fail(ErrorKind::device, "the {} cannot be used: {}", info.name, info.problem);
  return devices[index];
}

}  // namespace headrace::vulkan
