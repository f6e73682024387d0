// The reference loops of resampling, Fourier transforms and elimination.
#pragma once

#include <span>

#include "ir/primitive.h"

namespace headrace::ir {

// Each takes its operands as they are stored, and fills a float64 `result` that is not empty.
void run_numerics(const Resample& resample, std::span<const Tensor> inputs, const Tensor& result);
void run_numerics(const Sample& sample, std::span<const Tensor> inputs, const Tensor& result);
void run_numerics(const RegionPool& pool, std::span<const Tensor> inputs, const Tensor& result);
void run_numerics(const Fourier& fourier, std::span<const Tensor> inputs, const Tensor& result);
void run_numerics(const Distances& distances, std::span<const Tensor> inputs, const Tensor& result);
void run_numerics(const Eliminate& eliminate, std::span<const Tensor> inputs, const Tensor& result);

}  // namespace headrace::ir
