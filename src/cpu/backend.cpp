#include "cpu/backend.h"

#include <cstring>
#include <numeric>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"
#include "base/strided.h"
#include "ir/reference.h"
#include "plan/weight_store.h"

namespace headrace::cpu {
namespace {

using Kind = ir::Instruction::Kind;

struct Prepared final : plan::Prepared {
  Prepared(const ir::Program& program, const plan::Plan& plan, const std::vector<Tensor>& constants)
      : program(program), plan(plan), constants(constants) {}
  const ir::Program& program;
  const plan::Plan& plan;
  const std::vector<Tensor>& constants;
};

/// Runs a step by making every one of its values a dense tensor.
class StepRunner {
 public:
  StepRunner(const Prepared& ready, const plan::PlannedStep& planned, std::span<void*> buffers)
      : step_(ready.program.steps[planned.step]),
        planned_(planned),
        symbols_(ready.plan.symbols),
        buffers_(buffers) {}

  void run() const {
    std::vector<Tensor> inputs;
    if (!step_.prologue.instructions.empty()) {
      inputs.push_back(evaluate(step_.prologue, planned_.prologue_shape, {}));
    } else if (!step_.core.is<ir::Map>()) {
      for (size_t k = 0; k < step_.core.inputs().size(); ++k) {
        inputs.push_back(read(k, planned_.operands[k].shape, {}, ""));
      }
    }
    ir::Primitive primitive = step_.primitive();
    std::vector<int64_t> shape = planned_.core_shape;
    if (!planned_.prologue_shape.empty()) shape = planned_.prologue_shape;
    if (auto* reduce = std::get_if<ir::Reduce>(&primitive)) {
      reduce->axis = static_cast<int>(shape.size()) - 1;
      shape.back() = 1;
    }
    Tensor result;
    if (!inputs.empty()) {
      result = run_primitive(primitive, inputs, step_.core.dtype(), shape, symbols_)
                   .reshaped(planned_.epilogue_shape);
    }
    result = evaluate(step_.epilogue, planned_.epilogue_shape, result);
    std::memcpy(buffers_[step_.output], result.data(), result.byte_count());
  }

 private:
  Tensor read(size_t k, const std::vector<int64_t>& shape, std::span<const Tensor> indices,
              std::string_view origin) const {
    const ir::Operand& operand = step_.operands[k];
    const ir::ConcreteLayout& layout = planned_.operands[k];
    Tensor result(operand.dtype(), shape);
    const auto size = static_cast<int64_t>(size_of(result.dtype()));
    std::vector<int64_t> position(shape.size());
    for (int64_t i = 0; i < result.element_count(); ++i, next_position(position, shape)) {
      int64_t address = std::inner_product(position.begin(), position.end(), layout.strides.begin(),
                                           layout.offset);
      for (size_t j = 0; j < indices.size(); ++j) {
        const int64_t index = indices[j].elements<int64_t>()[i];
        const int64_t extent = layout.shape[shape.size() + j];
        if (index < -extent || index >= extent) ir::index_out_of_range(origin, index, extent);
        address += (index < 0 ? index + extent : index) * layout.strides[shape.size() + j];
      }
      const void* source = &address;
      if (operand.buffer >= 0)
        source = static_cast<char*>(buffers_[operand.buffer]) + address * size;
      std::memcpy(static_cast<char*>(result.data()) + i * size, source, size);
    }
    return result;
  }

  Tensor evaluate(const ir::Formula& formula, const std::vector<int64_t>& shape,
                  const Tensor& result) const {
    std::vector<Tensor> values;
    const int64_t count = count_elements(shape);
    for (const ir::Instruction& in : formula.instructions) {
      std::vector<Tensor> arguments;
      for (const int argument : in.arguments) arguments.push_back(values[argument]);
      if (in.kind == Kind::result) {
        values.push_back(result);
      } else if (in.kind == Kind::literal) {
        values.push_back(is_float(in.dtype)
                             ? from_reals(in.dtype, shape, std::vector(count, in.real))
                             : from_integers(in.dtype, shape, std::vector(count, in.integer)));
      } else if (in.kind == Kind::map) {
        values.push_back(ir::run_primitive(ir::Map{in.op}, arguments, in.dtype, shape, symbols_));
      } else {
        values.push_back(read(in.operand, shape, arguments, in.origin));
      }
    }
    return values.back();
  }

  const ir::Step& step_;
  const plan::PlannedStep& planned_;
  SymbolValues symbols_;
  std::span<void*> buffers_;
};

class Executable final : public plan::Executable {
 public:
  Executable(const ir::Program& program, plan::WeightStore& weights) : program_(program) {
    for (const ir::Buffer& buffer : program.buffers) {
      constants_.push_back(buffer.kind == ir::Buffer::Kind::constant
                               ? weights.get(buffer.value, "dense", std::identity())
                               : Tensor());
    }
  }

  std::unique_ptr<plan::Prepared> prepare(const plan::Plan& plan) const override {
    return std::make_unique<Prepared>(program_, plan, constants_);
  }

 private:
  const ir::Program& program_;
  std::vector<Tensor> constants_;
};

class Context final : public plan::Context {
 public:
  void run(const plan::Prepared& prepared, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) override {
    const auto& ready = static_cast<const Prepared&>(prepared);
    const std::shared_ptr<void> arena = allocate_host(ready.plan.arena_bytes);
    std::vector<void*> buffers;
    for (const ir::Buffer& buffer : ready.program.buffers) {
      const size_t i = buffers.size();
      switch (buffer.kind) {
        case ir::Buffer::Kind::input: buffers.push_back(inputs[buffer.slot].data()); break;
        case ir::Buffer::Kind::output: buffers.push_back(outputs[buffer.slot].data()); break;
        case ir::Buffer::Kind::constant: buffers.push_back(ready.constants[i].data()); break;
        default: buffers.push_back(static_cast<char*>(arena.get()) + ready.plan.buffers[i].offset);
      }
    }
    for (const plan::PlannedStep& step : ready.plan.steps) StepRunner(ready, step, buffers).run();
  }
};

class Backend final : public plan::Backend {
 public:
  std::unique_ptr<plan::Executable> compile(const ir::Program& program) override {
    return std::make_unique<Executable>(program, weights_);
  }
  std::unique_ptr<plan::Context> make_context() override { return std::make_unique<Context>(); }
  size_t weight_bytes() const override { return weights_.byte_count(); }

 private:
  plan::WeightStore weights_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(int /*threads*/) { return std::make_unique<Backend>(); }

int available_threads() { return 1; }

std::string instruction_set() { return "scalar"; }

}  // namespace headrace::cpu
