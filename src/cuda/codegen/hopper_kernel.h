// What the generators of kernels/matmul_hopper.cuh share.
#pragma once

#include <string>

#include "cuda/codegen/generator.h"
#include "cuda/codegen/hopper_tiles.h"
#include "cuda/codegen/source.h"
#include "cuda/codegen/wgmma_source.h"

namespace headrace::cuda {

struct HopperProblem {
  Wgmma wgmma;  ///< Its columns are left to the tile.
  Dim batches;
  Dim rows;  ///< Of each matrix of the batch.
  Dim steps;
  bool has_constant_weights;
};

/// `rows` and `columns` are expressions that make the operands' sources.
Recipe finish_hopper_matmul(KernelSource&& source, const ir::Step& step, const HopperTile& tile,
                            const HopperProblem& problem, const std::string& rows,
                            const std::string& columns, int multiprocessors);

/// Its work for each element, in additions.
int additions_in(const ir::Formula& epilogue);

/// Null unless it is a matmul of two inputs, or of batches, that TMA may be able to read.
std::unique_ptr<Generator> hopper_batched_matmul_generator(const ir::Step& step,
                                                           const GeneratorOptions& options);

/// wgmma keeps too few bits of a long sum of float8 products, so stretches of K are added up apart.
/// That takes twice the registers.
bool sums_in_stretches(const ir::Step& step);

}  // namespace headrace::cuda
