#include "gpu/map_reads.h"

#include <algorithm>
#include <span>

#include "base/memory.h"

namespace headrace::gpu {
namespace {

/// The axis along which an instruction reads adjacent elements, if it reads any only once.
/// Indices are taken to be near each other along the axis that alone changes them.
std::optional<int> dense_axis(const ir::Step& map, const ir::Instruction& instruction,
                              const plan::PlannedStep& planned) {
  if (instruction.operand < 0 ||
      map.operands[instruction.operand].buffer == ir::Operand::kAddresses)
    return std::nullopt;
  const std::vector<int64_t>& all = planned.operands[instruction.operand].strides;
  const auto strides = std::span(all).first(planned.epilogue_shape.size());
  const bool gathers = instruction.kind == ir::Instruction::Kind::gather;
  if (std::ranges::count(strides, 0) != (gathers ? 1 : 0) || (gathers && all.back() != 1))
    return std::nullopt;
  if (!gathers && strides.back() == 1) return std::ssize(strides) - 1;
  const auto dense = std::ranges::find(strides, gathers ? 0 : 1);
  return dense == strides.end() ? std::nullopt : std::optional<int>(dense - strides.begin());
}

}  // namespace

std::optional<MapReads> reads_across(const ir::Step& map, const plan::PlannedStep& planned) {
  MapReads reads;
  for (const ir::Instruction& instruction : map.epilogue.instructions) {
    const std::optional<int> dense = dense_axis(map, instruction, planned);
    if (!dense) continue;
    if (*dense == std::ssize(planned.epilogue_shape) - 1) {
      ++reads.along;
    } else {
      ++reads.across;
      reads.dense_axis = *dense;
    }
  }
  return reads.across > 0 ? std::optional(reads) : std::nullopt;
}

bool repays_transposing(const plan::PlannedStep& planned, int dense_axis) {
  constexpr int64_t kShortestEdge = 12, kFewestElements = 1 << 16;
  const std::vector<int64_t>& shape = planned.epilogue_shape;
  return std::min(shape[dense_axis], shape.back()) >= kShortestEdge &&
         count_elements(shape) >= kFewestElements;
}

}  // namespace headrace::gpu
