// What each kind of step adds to a model's time on the GPU, in each of its variants.
//
//   gpu_steps MODEL 1x128 [8x128 ...]
//
// A free axis of any input takes the size in its position.
//
// Steps are timed in place, as the change in the whole model's time, because a kernel alone would
// find its weights in cache and overlap with nothing. `*` marks the variant that headrace chooses.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <random>
#include <sstream>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"
#include "cuda/backend.h"
#include "cuda/executable.h"
#include "ops/lower.h"
#include "runtime/devices.h"

namespace headrace {
namespace {

using Sizes = std::vector<int64_t>;

Sizes parse_sizes(const std::string& list) {
  Sizes sizes;
  std::istringstream items(list);
  for (std::string size; getline(items, size, 'x');) sizes.push_back(stoll(size));
  return sizes;
}

/// Random floats, since zeros draw less power and run faster; and ones, which suit ids and masks.
Tensor make_input(const TensorInfo& info, const Sizes& sizes) {
  std::vector<int64_t> shape;
  for (const Extent& extent : info.shape.value_or(std::vector<Extent>())) {
    shape.push_back(extent.size ? *extent.size : sizes.at(shape.size()));
  }
  std::vector<double> values(count_elements(shape), 1);
  std::minstd_rand engine;  // NOLINT(cert-msc51-cpp): repeatable on purpose.
  if (is_float(info.dtype))
    std::ranges::generate(values, [&] { return std::normal_distribution()(engine); });
  return copy_to(from_reals(info.dtype, shape, values), Device::cuda());
}

/// Steps that do the same work.
struct Kind {
  std::vector<int> steps;
  std::vector<int> candidates;
  int chosen = 0;
};

class Profile {
 public:
  Profile(const ops::Lowering& model, const Sizes& sizes) {
    std::vector<int> ranks;
    std::vector<int64_t> symbols;
    for (const onnx::Declaration& input : model.graph().inputs) {
      const std::vector<int64_t>& shape =
          inputs_.emplace_back(make_input(input.info, sizes)).shape();
      ranks.push_back(static_cast<int>(shape.size()));
      symbols.insert(symbols.end(), shape.begin(), shape.end());
    }
    segment_ = model.lower(model.entry(ranks), symbols);
    program_ = passes::compile(segment_.outputs, runtime::target_for(Device::cuda()));
    plan_ = plan::make_plan(program_, symbols);
    for (const ir::Value& output : segment_.outputs) {
      outputs_.push_back(cuda::allocate(0, output.dtype(), evaluate(output.shape(), symbols)));
    }
    backend_ = cuda::make_backend({.choose_variant = [this](auto& generator, auto& planned) {
      return choose(generator, planned);
    }});
    context_ = backend_->make_context();
    executable_ = backend_->compile(program_);
  }

  void print() {
    const auto usual = executable_->prepare(plan_);
    compile_all_variants();
    std::cout << text("{:.1f} us in {} steps\n", microseconds(*usual), plan_.steps.size());
    for (const auto& [name, kind] : kinds_) {
      // The kernels that check indices need their inputs, so a map is never left out.
      if (program_.steps[kind.steps.front()].core.is<ir::Map>()) continue;
      const auto count = static_cast<double>(kind.steps.size());
      const double without = microseconds(*without_steps(kind.steps));
      std::cout << text("{:2} x {:<58}", kind.steps.size(), name);
      for (const int variant : kind.candidates) {
        forced_.clear();
        for (const int step : kind.steps) forced_[step] = variant;
        const double each = (microseconds(*executable_->prepare(plan_)) - without) / count;
        std::cout << text(" {}{}:{:.1f}", variant == kind.chosen ? "*" : "", variant, each);
      }
      forced_.clear();
      std::cout << '\n' << std::flush;
    }
  }

 private:
  int choose(const cuda::Generator& generator, const plan::PlannedStep& planned) {
    const ir::Step& step = program_.steps[planned.step];
    const bool has_weights = step.core.is<ir::MatMul>() || step.core.is<ir::Conv>();
    Kind& kind = kinds_[text("{} {} {}", describe(step), planned.core_shape,
                             has_weights ? to_string(planned.operands[1].shape) : "")];
    if (kind.steps.empty())
      kind = {{}, generator.candidates(planned), generator.choose_variant(planned)};
    if (std::ranges::count(kind.steps, planned.step) == 0) kind.steps.push_back(planned.step);
    return forced_.contains(planned.step) ? forced_.at(planned.step) : kind.chosen;
  }

  // All kinds at once, as that compiles them side by side.
  void compile_all_variants() {
    for (size_t turn = 0; turn == 0 || !forced_.empty(); ++turn) {
      forced_.clear();
      for (const auto& [name, kind] : kinds_) {
        if (turn < kind.candidates.size()) forced_[kind.steps.front()] = kind.candidates[turn];
      }
      executable_->prepare(plan_);
    }
  }

  std::unique_ptr<plan::Prepared> without_steps(const std::vector<int>& steps) const {
    plan::Plan shorter = plan_;
    std::erase_if(shorter.steps,
                  [&](const auto& planned) { return std::ranges::count(steps, planned.step) > 0; });
    return executable_->prepare(shorter);
  }

  double microseconds(const plan::Prepared& prepared) {
    std::vector<double> times(15);
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      context_->run(prepared, inputs_, outputs_);
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
                 .count();
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  std::vector<Tensor> inputs_, outputs_;
  ops::Segment segment_;
  ir::Program program_;
  plan::Plan plan_;
  std::map<std::string, Kind> kinds_;
  std::map<int, int> forced_;
  std::unique_ptr<plan::Backend> backend_;
  std::unique_ptr<plan::Context> context_;
  std::unique_ptr<plan::Executable> executable_;
};

}  // namespace
}  // namespace headrace

int main(int count, char** words) try {
  using namespace headrace;
  const std::vector<std::string> arguments(words + 1, words + count);
  if (arguments.size() < 2) throw std::invalid_argument("usage: gpu_steps MODEL SIZExSIZE...");
  const ops::Lowering model(onnx::load_model(arguments.front()));
  for (const std::string& sizes : std::span(arguments).subspan(1)) {
    std::cout << arguments.front() << ' ' << sizes << ": ";
    Profile(model, parse_sizes(sizes)).print();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
