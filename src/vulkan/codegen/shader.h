// A kernel as GLSL: macros and functions that describe one step, and then a file from kernels/.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>

#include "gpu/source.h"
#include "vulkan/features.h"

namespace headrace::vulkan {

using gpu::MemoryRef;
using gpu::Recipe;

/// Of a workgroup, in the kernels that give each thread or small team its own elements.
inline constexpr int kBlockThreads = 256;

/// The most that a thread moves at once.
inline constexpr int kChunkBytes = 16;
inline int chunk_elements(DType dtype) { return static_cast<int>(kChunkBytes / size_of(dtype)); }

/// The type that the kernels compute `dtype` in.
std::string computed_type(DType dtype);

/// `value`, of that type, within the range of `dtype`.
std::string wrapped(DType dtype, const std::string& value);

bool uses_float64(const ir::Step& step);

/// The lanes that can exchange values without shared memory: 1 if the device promises no number.
int subgroup_size(const Features& features);

/// The most adjacent elements of each line, up to a chunk, that are always aligned as a vector.
int piece_of(const ir::Layout& lines, DType dtype);

struct Launch {
  Dim blocks;
  int threads = kBlockThreads;
  Dim workspace_bytes = 0;
};

inline Launch one_thread_each(const Dim& count) { return {ceil_div(count, kBlockThreads)}; }

class Shader final : public gpu::Source {
 public:
  Shader(const ir::Step& step, const Features& features, bool wide_index);

  // ---- Macros

  Shader& macro(std::string_view name, std::string_view text);
  Shader& constant(std::string_view name, int64_t value);
  Shader& flag(std::string_view name, bool value) { return constant(name, value ? 1 : 0); }
  /// An `Index`, which the preprocessor cannot test.
  Shader& extent(std::string_view name, const Dim& dim) { return macro(name, size(dim)); }
  Shader& real(std::string_view name, double value, DType dtype = DType::f32);
  Shader& type(std::string_view name, DType dtype) { return macro(name, computed_type(dtype)); }
  Shader& address(std::string_view name, const MemoryRef& place);
  /// `Sum`, its `IDENTITY`, and `combine(a, b)`.
  Shader& reduction(ir::ReduceOp op, DType dtype);
  /// As kernels/teams.glsl takes them.
  Shader& teams(int threads, bool across = false);
  /// `CHUNK` and `ELEMENT_BYTES`.
  Shader& chunks(DType dtype);
  /// `M`, `N` and `K`, and the extension that has such matrices.
  Shader& fragments(const MatrixShape& shape);

  // ---- Functions of an element's offset

  Shader& reader(std::string_view name, const MemoryRef& place, DType dtype);
  Shader& reader(std::string_view name, const ir::Operand& operand);
  Shader& writer(std::string_view name, const MemoryRef& place, DType dtype);
  Shader& vector_reader(std::string_view name, const MemoryRef& place, DType dtype, int width);
  Shader& vector_writer(std::string_view name, const MemoryRef& place, DType dtype, int width);

  /// A function from a row-major position in `shape` to its offset.
  Shader& offset_function(std::string_view name, std::span<const Dim> shape,
                          std::span<const Dim> strides);
  /// One from a batch, a head and a row to where that line starts.
  Shader& line_function(std::string_view name, const ir::Layout& layout);

  /// Lets a workgroup's threads read what the others have stored.
  Shader& coherent();

  // ---- Expressions

  std::string pointer(const MemoryRef& place) { return untyped_pointer(place); }
  /// The array of `width` elements from offset `at`, which is aligned for them.
  std::string load(const std::string& pointer, const std::string& at, DType dtype, int width);
  std::string store(const std::string& pointer, const std::string& at, DType dtype, int width,
                    const std::string& array);

  /// Ends with a call of `function`, which `file` has.
  Recipe finish(std::string_view file, std::string_view function, const Launch& launch);

 private:
  std::string from_bits(DType dtype, const std::string& bits) const override;

  const Features& features_;
  bool uses_float64_;
  bool uses_fragments_ = false;
  bool is_coherent_ = false;
  std::set<std::string> accessors_;
};

/// The four words that hold `count` elements of `array` from `first` on.
std::string words_of(DType dtype, std::string_view array, int first, int count);

}  // namespace headrace::vulkan
