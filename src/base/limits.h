// What a model may ask for. Each lets a few bytes of a file stand for much memory, stack or time,
// and each is far above real models. docs/safety.md states them.
#pragma once

#include <cstdint>

namespace headrace::limits {

/// Of subgraphs, and of types.
inline constexpr int kDeepestNesting = 64;
/// Of calls of functions, counting the subgraphs between them.
inline constexpr int kDeepestCall = 100;

/// In all graphs together, both as stored and with functions expanded.
inline constexpr int64_t kMostNodes = 1 << 20;
/// Inputs, outputs and initializers of all graphs together.
inline constexpr int64_t kMostDeclarations = 1 << 20;
/// Outer values that subgraphs read, each counted for every level that it passes.
inline constexpr int64_t kMostCaptures = 1 << 18;
/// Memory for the copies of functions' nodes, with their names and attributes.
inline constexpr int64_t kMostExpandedBytes = 128 << 20;

inline constexpr int kMostAxes = 64;
/// Reshapes, transposes and slices in a row that do not cancel, which passes follow by recursion.
inline constexpr int kLongestViewChain = 1 << 12;
/// Of the polynomial that one size is, in the sizes of the inputs.
inline constexpr int64_t kMostTerms = 1 << 16;

/// Elements of a constant that is computed or sparse, unless it comes from weights almost as large.
inline constexpr int64_t kMostConstantElements = 1 << 30;

}  // namespace headrace::limits
