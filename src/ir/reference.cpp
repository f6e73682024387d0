// Walks a graph, and moves data. The arithmetic is in reference_compute.cpp.
#include "ir/reference.h"

#include <cstring>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/limits.h"
#include "base/overloaded.h"
#include "base/pages.h"
#include "base/strided.h"
#include "ir/layout.h"
#include "ir/reference_compute.h"
#include "ir/storage.h"
#include "ir/value_map.h"

namespace headrace::ir {
namespace {

const std::byte* element(const Tensor& tensor, int64_t index) {
  return static_cast<const std::byte*>(tensor.data()) +
         index * static_cast<int64_t>(size_of(tensor.dtype()));
}

Tensor copy_view(const Tensor& source, const ConcreteLayout& layout) {
  Tensor result(source.dtype(), layout.shape);
  if (result.element_count() == 0) return result;
  copy_strided(layout.shape, size_of(source.dtype()), element(source, layout.offset),
               layout.strides, result.data(), dense_strides(layout.shape));
  return result;
}

Tensor concatenate(std::span<const Tensor> parts, int axis, const std::vector<int64_t>& shape) {
  Tensor result = passing_tensor(parts.front().dtype(), shape);
  const size_t size = size_of(result.dtype());
  const std::vector<int64_t> strides = dense_strides(shape);
  auto* target = static_cast<std::byte*>(result.data());
  for (const Tensor& part : parts) {
    copy_strided(part.shape(), size, part.data(), dense_strides(part.shape()), target, strides);
    target += part.shape()[axis] * strides[axis] * size;
  }
  return result;
}

// The data is read through a layout because, as a dense tensor, it could be vast.
Tensor gather(const Tensor& data, const ConcreteLayout& layout, std::span<const Tensor> indices,
              const std::vector<int64_t>& shape, std::string_view origin) {
  Tensor result(data.dtype(), shape);
  const size_t size = size_of(data.dtype());
  std::vector<int64_t> position(shape.size());
  for (int64_t i = 0; i < result.element_count(); ++i, next_position(position, shape)) {
    int64_t address =
        std::inner_product(position.begin(), position.end(), layout.strides.begin(), layout.offset);
    for (size_t k = 0; k < indices.size(); ++k) {
      const int64_t index = static_cast<const int64_t*>(indices[k].data())[i];
      const int64_t extent = layout.shape[shape.size() + k];
      if (index < -extent || index >= extent) index_out_of_range(origin, index, extent);
      address += (index < 0 ? index + extent : index) * layout.strides[shape.size() + k];
    }
    std::memcpy(static_cast<std::byte*>(result.data()) + i * size, element(data, address), size);
  }
  return result;
}

ConcreteLayout dense(const std::vector<int64_t>& shape) { return {shape, dense_strides(shape), 0}; }

ConcreteLayout broadcast_layout(const Tensor& source, const std::vector<int64_t>& shape) {
  ConcreteLayout layout{shape, dense_strides(source.shape()), 0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (source.shape()[axis] == 1) layout.strides[axis] = 0;
  }
  return layout;
}

/// Evaluates in order, and lets go of each tensor after its last use.
class GraphEvaluator {
 public:
  GraphEvaluator(std::span<const Tensor> inputs, SymbolValues symbols)
      : inputs_(inputs), symbols_(symbols) {}

  std::vector<Tensor> run(std::span<const Value> outputs) {
    const std::vector<Value> order = topological_order(outputs);
    for (const Value& output : outputs) ++uses_[output];
    for (const Value& value : std::views::reverse(order)) {
      if (!uses_.contains(value)) continue;
      for (size_t k = 0; k < value.inputs().size(); ++k) ++uses_[operand(value, k)];
    }
    for (const Value& value : order) {
      if (uses_.contains(value)) tensors_[value] = compute(value);
    }
    std::vector<Tensor> results;
    for (const Value& output : outputs) results.push_back(tensors_.at(output));
    return results;
  }

  /// What is computed for input `k` of `value`.
  static const Value& operand(const Value& value, size_t k) {
    const Value& input = value.input(k);
    return value.is<Gather>() && k == 0 && input.is<Broadcast>() ? input.input(0) : input;
  }

 private:
  Tensor compute(const Value& value) {
    if (const auto* input = value.as<Input>()) return inputs_[input->index];
    std::vector<Tensor> operands;
    for (size_t k = 0; k < value.inputs().size(); ++k) {
      const Value& source = operand(value, k);
      operands.push_back(tensors_.at(source));
      --uses_.at(source);
      if (uses_.at(source) == 0) tensors_.at(source) = {};
    }
    const std::vector<int64_t> shape = headrace::evaluate(value.shape(), symbols_);
    if (!value.is<Gather>()) {
      return run_primitive(value.primitive(), operands, value.dtype(), shape, symbols_);
    }
    const auto data_shape = headrace::evaluate(value.input(0).shape(), symbols_);
    return gather(operands[0], broadcast_layout(operands[0], data_shape),
                  std::span(operands).subspan(1), shape, value.origin());
  }

  std::span<const Tensor> inputs_;
  SymbolValues symbols_;
  ValueMap<int> uses_;
  ValueMap<Tensor> tensors_;
};

}  // namespace

void require_foldable(const Value& constant) {
  constexpr int64_t kMostUnpacked = 32;  // Elements from one that is stored.
  int64_t stored = 0;
  const Value* largest = &constant;
  const std::vector<Value> parts = topological_order({&constant, 1});
  for (const Value& part : parts) {
    if (part.is<Constant>()) stored += part.element_count().sample();
    for (size_t k = 0; k < part.inputs().size(); ++k) {
      const Value& read = GraphEvaluator::operand(part, k);
      if (read.element_count().sample() > largest->element_count().sample()) largest = &read;
    }
  }
  const int64_t most = std::max(limits::kMostConstantElements, kMostUnpacked * stored);
  if (largest->element_count().sample() <= most) return;
  fail(ErrorKind::unsupported,
       "the model computes a constant of shape {}, of more than {} elements", largest->shape(),
       most);
}

Tensor run_primitive(const Primitive& primitive, std::span<const Tensor> inputs, DType dtype,
                     const std::vector<int64_t>& shape, SymbolValues symbols) {
  const Overloaded run{
      [](const Constant& p) { return p.storage->elements(); },
      [&](const Sizes& p) {
        return from_integers(dtype, shape, headrace::evaluate(p.values, symbols));
      },
      [&](const Iota&) {
        Tensor result(dtype, shape);
        std::iota(result.elements<int64_t>().begin(), result.elements<int64_t>().end(), int64_t{0});
        return result;
      },
      [&](const Reshape&) { return inputs[0].reshaped(shape); },
      [&](const Permute& p) {
        const std::vector<int64_t> strides = dense_strides(inputs[0].shape());
        ConcreteLayout layout{shape, {}, 0};
        for (const int axis : p.order) layout.strides.push_back(strides[axis]);
        return copy_view(inputs[0], layout);
      },
      [&](const Slice& p) {
        ConcreteLayout layout{shape, dense_strides(inputs[0].shape()), 0};
        layout.offset = p.start.evaluate(symbols) * layout.strides[p.axis];
        if (shape[p.axis] > 1) layout.strides[p.axis] *= p.step;
        return copy_view(inputs[0], layout);
      },
      [&](const Broadcast&) { return copy_view(inputs[0], broadcast_layout(inputs[0], shape)); },
      [&](const Concat& p) { return concatenate(inputs, p.axis, shape); },
      [&](const Gather&) {
        return gather(inputs[0], dense(inputs[0].shape()), inputs.subspan(1), shape, "");
      },
      [&](const auto&) { return compute_primitive(primitive, inputs, dtype, shape, symbols); },
  };
  return std::visit(run, primitive);
}

std::vector<Tensor> evaluate(std::span<const Value> outputs, std::span<const Tensor> inputs,
                             SymbolValues symbols) {
  return GraphEvaluator(inputs, symbols).run(outputs);
}

Tensor evaluate(const Value& constant) {
  expect(constant.is_constant(), "a constant");
  if (const auto* leaf = constant.as<Constant>()) return leaf->storage->elements();
  require_foldable(constant);
  return evaluate(std::span(&constant, 1), {}, {}).front();
}

void index_out_of_range(std::string_view origin, int64_t index, int64_t size) {
  fail(ErrorKind::invalid_argument, "{}{}index {} is out of range for an axis of size {}", origin,
       origin.empty() ? "" : ": ", index, size);
}

}  // namespace headrace::ir
