// The form in which GEMMs read their right matrix.
#pragma once

#include <cstdint>

#include "cpu/blocks.h"
#include "plan/weight_store.h"

namespace headrace::cpu {

/// The floats that a matrix takes as panels.
int64_t packed_size(int64_t k_size, int64_t columns);

/// Writes a matrix as dense panels, the last filled up with zeros.
simd::Panels pack_panels(const Matrix& matrix, int64_t k_size, int64_t columns, float* target);

/// How a dense tensor holds the right matrices of `count` GEMMs, one after another.
struct Matrices {
  int64_t count;
  int64_t k_size;
  int64_t columns;
  bool by_column;

  Matrix at(const void* elements, DType dtype, int64_t index) const {
    const Matrix first = by_column ? as_matrix(elements, dtype, k_size).transposed()
                                   : as_matrix(elements, dtype, columns);
    return first.shifted(index * k_size * columns);
  }
};

/// The panels of each of a constant's matrices in turn, which take its place.
Tensor constant_panels(const ir::Value& constant, const Matrices& matrices,
                       plan::WeightStore& store);

/// Rows of bfloat16 as words of two. The last word of an odd row is filled up with a zero.
void copy_as_pairs(const Matrix& source, Rows<float> words, int64_t rows, int64_t columns);
/// As `constant_panels` of one bfloat16 matrix, with such a word in place of each float.
Tensor constant_pair_panels(const ir::Value& constant, const Matrices& matrices,
                            plan::WeightStore& store);

/// The bytes that an int8 matrix takes as `simd::Int8Gemm` reads it.
int64_t packed_int8_size(int64_t k_size, int64_t columns);
const int8_t* pack_int8_panels(const Matrix& matrix, int64_t k_size, int64_t columns,
                               int8_t* target);
Tensor constant_int8_panels(const ir::Value& constant, const Matrices& matrices,
                            plan::WeightStore& store);

}  // namespace headrace::cpu
