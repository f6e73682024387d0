// VK_KHR_cooperative_matrix by its numbers in the registry, since Debian 12's headers predate it.
#pragma once

#include <cstdint>

#include "vulkan/driver/api.h"

namespace headrace::vulkan::cooperative_matrix {

inline constexpr const char* kExtension = "VK_KHR_cooperative_matrix";
inline constexpr const char* kListFunction = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR";

inline constexpr int32_t kFloat16 = 0;
inline constexpr int32_t kFloat32 = 1;
inline constexpr int32_t kSubgroupScope = 3;

struct Support {
  int32_t type = 1000506000;
  void* pNext = nullptr;  // NOLINT(readability-identifier-naming): as `chain` expects.
  VkBool32 is_supported = VK_FALSE;
  VkBool32 is_robust = VK_FALSE;
};

/// One product that a device offers: result = A x B + C.
struct Product {
  int32_t type = 1000506001;
  void* next = nullptr;
  int32_t m = 0, n = 0, k = 0;
  int32_t a_type = 0, b_type = 0, c_type = 0, result_type = 0;
  VkBool32 saturates = VK_FALSE;
  int32_t scope = 0;
};

using ListProducts = VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, Product*);

}  // namespace headrace::vulkan::cooperative_matrix
