// What kernels may use of a device. It needs none of Vulkan's headers, so that shaders are
// generated on any machine.
#pragma once

#include <vector>

namespace headrace::vulkan {

/// Of the product of an m x k and a k x n matrix.
struct MatrixShape {
  int m = 0;
  int n = 0;
  int k = 0;

  friend bool operator==(const MatrixShape&, const MatrixShape&) = default;
};

/// Beyond what every usable device has: buffer addresses, the scalar block layout, and integers of
/// 8, 16 and 64 bits in arithmetic and in memory.
struct Features {
  bool float64 = false;
  bool float16 = false;  ///< In arithmetic, rounded to nearest.
  bool integer_dot_product = false;
  /// With the basic and the shuffle operations.
  bool subgroup_arithmetic = false;
  /// What every subgroup has, in a workgroup whose width is a multiple of it. 0 if the device does
  /// not promise one size.
  int subgroup_size = 0;
  int shared_bytes = 0;
  int max_threads = 0;    ///< Of a workgroup.
  int compute_units = 0;  ///< A guess, unless the vendor's extension tells.
  bool is_software = false;
  /// Those that a subgroup multiplies in float16 and adds up in float32. Empty if the device or the
  /// shader compiler lacks KHR_cooperative_matrix.
  std::vector<MatrixShape> cooperative_matrices = {};
  /// Whether a subgroup's registers hold a 64 x 64 product with its operands, as NVIDIA's do. RDNA
  /// 3 keeps each operand twice.
  bool holds_large_products = false;
};

}  // namespace headrace::vulkan
