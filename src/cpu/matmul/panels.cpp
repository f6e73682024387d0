#include "cpu/matmul/panels.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/memory.h"
#include "base/text.h"
#include "ir/reference.h"

namespace headrace::cpu {
namespace {

using simd::kInt8Group;

std::string name_of(std::string_view form, const Matrices& m) {
  return text("{} of {} x {} by {}", form, m.k_size, m.columns, m.by_column ? "column" : "row");
}

/// Calls `visit(offset in the matrix, offset in its panels)` for each element of an int8 matrix.
template <class Visit>
void for_each_int8(const Matrix& matrix, int64_t k_size, int64_t columns, const Visit& visit) {
  const int64_t width = simd::routines().panel_width;
  const int64_t padded = round_up(k_size, kInt8Group);
  const int64_t row_stride = matrix.row_stride, step = matrix.column_stride;
  for (int64_t first = 0; first < columns; first += width) {
    const int64_t count = std::min(width, columns - first);
    for (int64_t k = 0; k < k_size; ++k) {
      const int64_t row = first * padded + (k - k % kInt8Group) * width + k % kInt8Group;
      for (int64_t c = 0; c < count; ++c)
        visit(k * row_stride + (first + c) * step, row + c * kInt8Group);
    }
  }
}

/// The parts of a merged matrix, if each fills whole panels, and otherwise the constant itself.
std::vector<ir::Value> runs_of_panels(const ir::Value& constant, const Matrices& m) {
  const auto* concat = constant.as<ir::Concat>();
  const int axis = m.by_column ? 0 : 1;
  const auto fills_panels = [&](const ir::Value& part) {
    return part.dim(axis).sample() % simd::routines().panel_width == 0;
  };
  if (concat == nullptr || concat->axis != axis || !constant.dim(axis).is(m.columns) ||
      m.count != 1 || !std::ranges::all_of(constant.inputs(), fills_panels))
    return {constant};
  ir::require_foldable(constant);
  return {constant.inputs().begin(), constant.inputs().end()};
}

void pack_weights(const Matrix& matrix, int64_t k_size, int64_t columns, float* target) {
  const int64_t width = simd::routines().panel_width;
  int64_t done = 0;
  if (matrix.dtype == DType::f32 && matrix.column_stride == 1) {
    simd::routines().pack_far({matrix.floats(), matrix.row_stride}, k_size, columns / width,
                              target);
    done = columns / width * width;
  }
  pack_panels(matrix.from(0, done), k_size, columns - done, target + done * k_size);
}

Tensor unpack_panels(const Tensor& packed, const Matrices& m, DType dtype) {
  const int64_t width = simd::routines().panel_width;
  Tensor elements(DType::f32, {m.count, m.k_size * m.columns});
  const auto* panel = static_cast<const float*>(packed.data());
  for (int64_t i = 0; i < m.count; ++i) {
    float* matrix = elements.elements<float>().data() + i * m.k_size * m.columns;
    for (int64_t column = 0; column < m.columns; column += width, panel += width * m.k_size) {
      const Matrix source = as_matrix(panel, DType::f32, width);
      const int64_t count = std::min(width, m.columns - column);
      if (m.by_column) {
        copy_block(source.transposed(), matrix + column * m.k_size, m.k_size, count, m.k_size);
      } else {
        copy_block(source, matrix + column, m.columns, m.k_size, count);
      }
    }
  }
  if (dtype == DType::f32) return elements;
  Tensor halves(dtype, elements.shape());
  simd::routines().narrow(dtype, elements.elements<float>().data(), halves.data(),
                          halves.element_count());
  return halves;
}

}  // namespace

int64_t packed_size(int64_t k_size, int64_t columns) {
  return k_size * round_up(columns, simd::routines().panel_width);
}

simd::Panels pack_panels(const Matrix& matrix, int64_t k_size, int64_t columns, float* target) {
  // A stretch of rows at a time, and no more of them than the processor's prefetcher follows.
  constexpr int64_t kStretch = 16;
  const int64_t width = simd::routines().panel_width;
  if (columns % width != 0)
    std::fill_n(target + columns / width * width * k_size, width * k_size, 0.0F);
  const int64_t stretch = matrix.column_stride == 1 ? kStretch : k_size;
  for (int64_t k = 0; k < k_size; k += stretch) {
    for (int64_t column = 0; column < columns; column += width) {
      load_block(matrix.from(k, column), target + column * k_size + k * width, width,
                 std::min(stretch, k_size - k), std::min(width, columns - column));
    }
  }
  return {target, width, width * k_size};
}

Tensor constant_panels(const ir::Value& constant, const Matrices& m, plan::WeightStore& store) {
  const DType dtype = constant.dtype();
  const auto pack = [&] {
    std::vector<Tensor> parts;
    for (const ir::Value& part : runs_of_panels(constant, m)) parts.push_back(ir::evaluate(part));
    Tensor packed = store.allocate(DType::f32, {m.count, packed_size(m.k_size, m.columns)});
    float* target = packed.elements<float>().data();
    for (const Tensor& part : parts) {
      Matrices own = m;
      if (parts.size() > 1) own.columns = part.shape()[m.by_column ? 0 : 1];
      for (int64_t i = 0; i < m.count; ++i, target += packed_size(own.k_size, own.columns))
        pack_weights(own.at(part.data(), dtype, i), own.k_size, own.columns, target);
    }
    return packed;
  };
  return store.get(constant, name_of("panels", m), pack,
                   [=](const Tensor& packed) { return unpack_panels(packed, m, dtype); });
}

void copy_as_pairs(const Matrix& source, Rows<float> words, int64_t rows, int64_t columns) {
  for (int64_t r = 0; columns % 2 != 0 && r < rows; ++r) words[r][columns / 2] = 0;
  copy_block(source, words.data, 2 * words.stride, rows, columns);
}

Tensor constant_pair_panels(const ir::Value& constant, const Matrices& m,
                            plan::WeightStore& store) {
  const Matrices pairs{1, ceil_div(m.k_size, 2), m.columns, /*by_column=*/true};
  const auto pack = [&](const Tensor& elements) {
    std::vector<float> words(m.columns * pairs.k_size);
    copy_as_pairs(m.at(elements.data(), DType::bf16, 0).transposed(), {words.data(), pairs.k_size},
                  m.columns, m.k_size);
    Tensor packed = store.allocate(DType::f32, {packed_size(pairs.k_size, m.columns)});
    pack_panels(pairs.at(words.data(), DType::f32, 0), pairs.k_size, m.columns,
                packed.elements<float>().data());
    return packed;
  };
  const auto unpack = [m, pairs](const Tensor& packed) {
    const Tensor words = unpack_panels(packed, pairs, DType::f32);
    const Matrix columns = as_matrix(words.data(), DType::bf16, 2 * pairs.k_size);
    Tensor elements(DType::bf16, {m.k_size * m.columns});
    if (m.by_column) {
      copy_block(columns, elements.data(), m.k_size, m.columns, m.k_size);
    } else {
      copy_block(columns.transposed(), elements.data(), m.columns, m.k_size, m.columns);
    }
    return elements;
  };
  return store.get(constant, name_of("panels of pairs", m), pack, unpack);
}

int64_t packed_int8_size(int64_t k_size, int64_t columns) {
  return packed_size(round_up(k_size, kInt8Group), columns);
}

const int8_t* pack_int8_panels(const Matrix& matrix, int64_t k_size, int64_t columns,
                               int8_t* target) {
  std::fill_n(target, packed_int8_size(k_size, columns), 0);
  const auto* source = reinterpret_cast<const int8_t*>(matrix.data);
  for_each_int8(matrix, k_size, columns,
                [=](int64_t from, int64_t to) { target[to] = source[from]; });
  return target;
}

Tensor constant_int8_panels(const ir::Value& constant, const Matrices& m,
                            plan::WeightStore& store) {
  const int64_t size = packed_int8_size(m.k_size, m.columns);
  const auto pack = [&](const Tensor& elements) {
    Tensor packed = store.allocate(DType::i8, {m.count, size});
    for (int64_t i = 0; i < m.count; ++i) {
      pack_int8_panels(m.at(elements.data(), DType::i8, i), m.k_size, m.columns,
                       packed.elements<int8_t>().data() + i * size);
    }
    return packed;
  };
  const auto unpack = [m, size](const Tensor& packed) {
    Tensor elements(DType::i8, {m.count, m.k_size * m.columns});
    for (int64_t i = 0; i < m.count; ++i) {
      const int8_t* panels = packed.elements<int8_t>().data() + i * size;
      int8_t* matrix = elements.elements<int8_t>().data() + i * m.k_size * m.columns;
      for_each_int8(m.at(matrix, DType::i8, 0), m.k_size, m.columns,
                    [=](int64_t to, int64_t from) { matrix[to] = panels[from]; });
    }
    return elements;
  };
  return store.get(constant, name_of("int8 panels", m), pack, unpack);
}

}  // namespace headrace::cpu
