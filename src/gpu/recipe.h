// A kernel and how to launch it, for any sizes. Making one needs no GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/program.h"

namespace headrace::gpu {

/// What kernels are generated for.
struct Architecture {
  int compute_capability = 0;  ///< 90 for 9.0.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;
};

/// An order of a constant's elements that no view can express.
struct Repacking {
  std::string_view name;
  Tensor (*apply)(const Tensor& elements);
  void (*undo)(const Tensor& repacked, const Tensor& elements);
};

/// Memory that a kernel is handed.
struct MemoryRef {
  enum class Kind : uint8_t {
    buffer,     ///< One of the Program's.
    constant,   ///< The elements of `constant`, uploaded.
    workspace,  ///< Memory for the kernels of one step to pass results through.
    status,     ///< Where bad indices are reported.
    times,      ///< Where each launch notes its start and end; null unless the run is timed.
  };

  Kind kind = Kind::buffer;
  int buffer = -1;
  ir::Value constant = {};
  Dim byte_offset = 0;
  const Repacking* repacking = nullptr;  ///< Of `constant`, before it is uploaded.
};

/// A tensor as Hopper's TMA sees it. Axes are innermost first. Boxes are 128 bytes wide
/// and swizzled, and read zeros beyond the tensor.
struct TensorMapSpec {
  MemoryRef place;
  DType dtype = DType::f16;
  Shape shape;
  Shape byte_strides;  ///< Of all axes but the first.
  int box_lines = 0;
  /// For im2col, whose boxes are one tap of consecutive windows of an NHWC image; otherwise empty.
  /// For each spatial axis: the step between windows, and where the first and last start, from the
  /// image's edges.
  std::vector<int64_t> window_strides = {};
  Shape first_window = {};
  Shape last_window = {};
};

/// A gather's index, for the message when it is out of range.
struct IndexSite {
  std::string origin;
  Dim extent;
};

struct Recipe {
  std::string name;
  std::string source;
  bool wide_index = false;

  // The kernel's one parameter holds these in order, then the number that its first site
  // reports, and its own number among the launches.
  std::vector<TensorMapSpec> maps;
  std::vector<MemoryRef> pointers;
  std::vector<Dim> sizes;

  std::vector<IndexSite> sites;

  Dim blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  bool relies_on_cache = false;  ///< It rereads data through L1, which shared memory would shrink.
  Dim workspace_bytes = 0;
};

}  // namespace headrace::gpu
