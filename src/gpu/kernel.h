// A kernel for any sizes and addresses. A model may need new launches on every call, so all that
// differs between them is sums over flat tables.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "gpu/accelerator.h"

namespace headrace::gpu {

/// The addresses of one call that the others are offsets from.
struct Base {
  static constexpr int kZero = 0;
  static constexpr int kArena = 1;
  static constexpr int kStatus = 2;
  static constexpr int kTimes = 3;
  static constexpr int kWorkspace = 4;
  // Inputs and outputs alternate from here on, so neither depends on how many the other has.
  static constexpr int kFirstTensor = 5;
  static constexpr int input(int slot) { return kFirstTensor + 2 * slot; }
  static constexpr int output(int slot) { return input(slot) + 1; }
};

using Bases = std::span<const Address>;

/// A number or an address that a launch needs: the sum of these.
struct Word {
  int64_t fixed = 0;
  int size = 0;  ///< Which of a Plan's sizes. The first is zero.
  int base = Base::kZero;
  int scratch = -1;  ///< The buffer whose offset in the arena is added, if any.
};

/// What is fixed of a `TensorMapSpec`. Its words are the address, the shape, the byte strides and
/// any first and last windows.
struct TensorMapForm {
  DType dtype = DType::f16;
  uint32_t rank = 0;
  uint32_t box_lines = 0;
  std::vector<uint32_t> window_strides;
};

/// The back end's handle of code, which keeps it loaded. Equal handles are the same code.
using CodeHandle = std::shared_ptr<void>;

struct Kernel {
  CodeHandle code = nullptr;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  std::vector<TensorMapForm> maps;
  std::vector<Word> words;  ///< Those of the maps, then the rest of the parameter.
};

}  // namespace headrace::gpu
