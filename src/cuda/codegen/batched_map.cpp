#include "cuda/codegen/batched_map.h"

#include "cuda/codegen/generator.h"

namespace headrace::cuda {
namespace {

constexpr size_t kAxes = 4;

bool is_repeated(const ir::Layout& layout, size_t axis) {
  return layout.shape[axis].is(1) || layout.strides[axis].is(0);
}

}  // namespace

bool is_tma_addressable(const ir::ConcreteLayout& layout, DType dtype) {
  const int chunk = chunk_elements(dtype);
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] < 1 || layout.shape[axis] >= kTmaSizeLimit) return false;
    const int64_t stride = layout.strides[axis];
    if (axis + 1 < layout.shape.size() && (stride < 0 || stride % chunk != 0)) return false;
  }
  return layout.offset % chunk == 0;
}

bool may_suit_tma(const ir::Layout& layout) {
  const size_t rank = layout.shape.size();
  return rank <= kAxes && layout.strides.back().is(1) &&
         (layout.shape[rank - 2].is(1) || !layout.strides[rank - 2].is(0));
}

std::string define_batched_map(KernelSource& source, const char* name, const ir::Operand& operand,
                               int box_lines) {
  ir::Layout layout = operand.layout;
  layout.shape.insert(layout.shape.begin(), kAxes - layout.shape.size(), 1);
  layout.strides.insert(layout.strides.begin(), kAxes - layout.strides.size(), 0);
  const auto element_bytes = static_cast<int64_t>(size_of(operand.dtype()));
  TensorMapSpec map{memory_of(operand), operand.dtype(), {layout.shape.back()}, {}, box_lines};
  for (size_t axis = kAxes - 1; axis-- > 0;) {
    const bool is_one = is_repeated(layout, axis);
    map.shape.push_back(is_one ? 1 : layout.shape[axis]);
    map.byte_strides.push_back(is_one ? kChunkBytes : layout.strides[axis] * element_bytes);
  }
  const auto coordinate = [&](const char* method, size_t axis) {
    return text("static __forceinline__ int {}(Index i) {{ return {}; }}", method,
                is_repeated(layout, axis) ? "0" : "i");
  };
  return Struct(source, name)
      .value("map", source.tensor_map(map))
      .member(coordinate("outer", 0))
      .member(coordinate("inner", 1))
      .define();
}

}  // namespace headrace::cuda
