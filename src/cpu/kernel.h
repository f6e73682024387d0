#pragma once

#include <memory>

#include "cpu/frame.h"
#include "plan/backend.h"
#include "plan/weight_store.h"

namespace headrace::cpu {

/// Where a view begins.
struct BufferAddress {
  int buffer = 0;
  int64_t byte_offset = 0;

  template <class T = std::byte>
  T* in(const Frame& frame) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(frame.buffers[buffer]) + byte_offset);
  }
};

/// What a kernel is made from. All of it outlives the kernel.
struct Setup {
  const ir::Step& step;
  const plan::PlannedStep& planned;
  SymbolValues symbols;
  plan::WeightStore& weights;
  int threads;

  const ir::ConcreteLayout& layout(int operand) const { return planned.operands[operand]; }
  BufferAddress address(int operand) const {
    const ir::Operand& source = step.operands[operand];
    return {source.buffer, layout(operand).offset * static_cast<int64_t>(size_of(source.dtype()))};
  }
  BufferAddress output(int index = 0) const {
    const auto element_bytes = static_cast<int64_t>(size_of(step.output_dtype()));
    return {step.outputs[index].buffer, planned.outputs[index].offset * element_bytes};
  }
};

/// A step, ready to run at the sizes of one Plan. Calls may share it.
class Kernel : public plan::Interface {
 public:
  virtual void run(const Frame& frame) const = 0;
};

// For every type.
std::unique_ptr<Kernel> make_elementwise(const Setup& setup);
std::unique_ptr<Kernel> make_concat(const Setup& setup);
std::unique_ptr<Kernel> make_reduce(const Setup& setup);
std::unique_ptr<Kernel> make_normalize(const Setup& setup);
std::unique_ptr<Kernel> make_pool(const Setup& setup);
std::unique_ptr<Kernel> make_arg_reduce(const Setup& setup);
std::unique_ptr<Kernel> make_compact(const Setup& setup);
std::unique_ptr<Kernel> make_fourier(const Setup& setup);
std::unique_ptr<Kernel> make_distances(const Setup& setup);
std::unique_ptr<Kernel> make_eliminate(const Setup& setup);
std::unique_ptr<Kernel> make_scan(const Setup& setup);
std::unique_ptr<Kernel> make_argsort(const Setup& setup);
std::unique_ptr<Kernel> make_scatter(const Setup& setup);
std::unique_ptr<Kernel> make_append(const Setup& setup);

// For the types that are computed in float32.
std::unique_ptr<Kernel> make_matmul(const Setup& setup);
std::unique_ptr<Kernel> make_block_matmul(const Setup& setup);
std::unique_ptr<Kernel> make_grouped_matmul(const Setup& setup);
std::unique_ptr<Kernel> make_convolution(const Setup& setup);
std::unique_ptr<Kernel> make_resample(const Setup& setup);
std::unique_ptr<Kernel> make_sample(const Setup& setup);
std::unique_ptr<Kernel> make_region_pool(const Setup& setup);
std::unique_ptr<Kernel> make_attention(const Setup& setup);
std::unique_ptr<Kernel> make_recurrent(const Setup& setup);
std::unique_ptr<Kernel> make_linear_attention(const Setup& setup);

/// A matmul or a convolution of uint8 by int8.
std::unique_ptr<Kernel> make_int8_gemm(const Setup& setup);

/// For float64 and the other integers.
std::unique_ptr<Kernel> make_plain_matmul(const Setup& setup);
std::unique_ptr<Kernel> make_float64_convolution(const Setup& setup);

/// Runs the primitive's reference loop, for types that have no kernel of their own.
std::unique_ptr<Kernel> make_for_rare_type(const Setup& setup);

// These put a step's constant weights in the store, in the form that its kernel will most likely
// ask for. They return false if the kernel reads operand 1 from its buffer instead.
bool pack_matmul_weights(const ir::Step& step, plan::WeightStore& weights);
bool pack_block_weights(const ir::Step& step, plan::WeightStore& weights);
bool pack_grouped_weights(const ir::Step& step, plan::WeightStore& weights);
bool pack_int8_weights(const ir::Step& step, plan::WeightStore& weights);
bool pack_recurrent_weights(const ir::Step& step, plan::WeightStore& weights);
bool pack_convolution_weights(const ir::Step& step, plan::WeightStore& weights);

}  // namespace headrace::cpu
