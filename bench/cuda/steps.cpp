// The microseconds that each kind of step takes on the GPU, in each of its variants.
//
//   gpu_steps [--vulkan] [--fp16] [--windows] MODEL 1x128 [8x128 ...]
//
// A free axis of any input takes the size in its position. With `--windows`, only convolutions
// and pools try other variants.
//
// Steps are timed within the whole model, because a kernel alone would find its weights in cache,
// gain nothing from programmatic dependent launch and run at higher clocks. `*` marks the variant
// that headrace chooses.
#include <algorithm>
#include <iostream>
#include <map>
#include <random>
#include <sstream>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"
#include "cuda/backend_options.h"
#include "headrace/system.h"
#include "lower/lower.h"
#include "ops/families.h"
#include "passes/compile.h"
#include "vulkan/backend.h"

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
Tensor make_input(const TensorInfo& info, const Sizes& sizes, Device device) {
  std::vector<int64_t> shape;
  for (const Extent& extent : info.shape.value_or(std::vector<Extent>())) {
    shape.push_back(extent.size ? *extent.size : sizes.at(shape.size()));
  }
  std::vector<double> values(count_elements(shape), 1);
  std::minstd_rand engine;  // NOLINT(cert-msc51-cpp): repeatable on purpose.
  if (is_float(info.dtype))
    std::ranges::generate(values, [&] { return std::normal_distribution()(engine); });
  return copy_to(from_reals(info.dtype, shape, values), device);
}

/// Steps that do the same work.
struct StepKind {
  gpu::Variant chosen;
  std::vector<gpu::Variant> candidates;
  std::vector<int> steps = {};
};

struct Trial {
  std::unique_ptr<plan::Prepared> prepared;
  std::map<int, std::vector<double>> times;  ///< By step.

  double mean_time(const StepKind& kind) {
    double sum = 0;
    for (const int step : kind.steps) {
      std::ranges::sort(times.at(step));
      sum += times.at(step)[times.at(step).size() / 2];
    }
    return sum / static_cast<double>(kind.steps.size());
  }
};

class StepTimer {
 public:
  StepTimer(const lower::Lowering& model, const Sizes& sizes, Device device, DType precision,
            bool only_windows)
      : only_windows_(only_windows) {
    std::vector<int> ranks;
    std::vector<int64_t> symbols;
    for (const onnx::Declaration& input : model.graph().inputs) {
      const std::vector<int64_t>& shape =
          inputs_.emplace_back(make_input(input.info, sizes, device)).shape();
      ranks.push_back(static_cast<int>(shape.size()));
      symbols.insert(symbols.end(), shape.begin(), shape.end());
    }
    const gpu::ChoiceOverrides overrides{
        .variant = [this](auto& generator, auto& planned) { return choose(generator, planned); }};
    backend_ = device == Device::vulkan() ? vulkan::make_backend({.overrides = overrides})
                                          : cuda::make_backend({.overrides = overrides});
    segment_ = model.lower(model.entry(ranks), symbols);
    program_ = passes::compile(segment_.computed, backend_->target(), {precision});
    plan_ = plan::make_plan(program_, symbols);
    for (const ir::Value& output : segment_.computed) {
      outputs_.push_back(allocate(device, output.dtype(), evaluate(output.shape(), symbols)));
    }
    executable_ = backend_->compile(program_);
  }

  void print() {
    std::vector<Trial> trials = make_trials();
    // Taking turns gives every variant the same clocks.
    for (int round = 0; round < kRounds; ++round) {
      for (Trial& trial : trials) {
        const auto times = backend_->open_queue({})->run_timed(*trial.prepared, inputs_, outputs_);
        for (size_t i = 0; i < times.size(); ++i)
          trial.times[plan_.steps[i].step].push_back(times[i].duration);
      }
    }
    double total = 0;
    for (const auto& [name, kind] : kinds_) {
      const double usual = trials.front().mean_time(kind);
      total += usual * static_cast<double>(kind.steps.size());
      std::cout << text("{:2} x {:<58} *{}:{:.2f}", kind.steps.size(), name, kind.chosen.name(),
                        usual);
      for (size_t i = 0; kind.candidates.size() > 1 && i < kind.candidates.size(); ++i) {
        std::cout << text(" {}:{:.2f}", kind.candidates[i].name(), trials[i + 1].mean_time(kind));
      }
      std::cout << '\n';
    }
    std::cout << text("{:.1f} us in {} steps\n", total, plan_.steps.size()) << std::flush;
  }

 private:
  gpu::Variant choose(const gpu::Generator& generator, const plan::PlannedStep& planned) {
    const ir::Step& step = program_.steps[planned.step];
    const bool has_weights =
        step.core.is<ir::MatMul>() || step.core.is<ir::BlockMatMul>() || step.core.is<ir::Conv>();
    const std::string name = text("{} {} {}", describe(step), planned.core_shape,
                                  has_weights ? to_string(planned.operands[1].shape) : "");
    const bool is_tuned = !only_windows_ || step.core.is<ir::Conv>() || step.core.is<ir::Pool>();
    const StepKind if_new{generator.choose_variant(planned),
                          is_tuned ? generator.candidates(planned) : std::vector<gpu::Variant>()};
    StepKind& kind = kinds_.try_emplace(name, if_new).first->second;
    if (std::ranges::count(kind.steps, planned.step) == 0) kind.steps.push_back(planned.step);
    return forced_.contains(planned.step) ? forced_.at(planned.step) : kind.chosen;
  }

  /// The usual choices, and then each kind's first candidate, its second, and so on.
  std::vector<Trial> make_trials() {
    std::vector<Trial> trials;
    for (size_t turn = 0; turn == 0 || !forced_.empty(); ++turn) {
      trials.push_back({executable_->prepare(plan_), {}});
      forced_.clear();
      for (const auto& [name, kind] : kinds_) {
        if (turn >= kind.candidates.size()) continue;
        for (const int step : kind.steps) forced_.emplace(step, kind.candidates[turn]);
      }
    }
    return trials;
  }

  static constexpr int kRounds = 11;

  bool only_windows_;
  std::vector<Tensor> inputs_, outputs_;
  lower::Segment segment_;
  ir::Program program_;
  plan::Plan plan_;
  std::map<std::string, StepKind> kinds_;
  std::map<int, gpu::Variant> forced_;  ///< By step.
  std::unique_ptr<plan::Backend> backend_;
  std::unique_ptr<plan::Executable> executable_;
};

}  // namespace
}  // namespace headrace

int main(int count, char** words) try {
  using namespace headrace;
  std::vector<std::string> arguments(words + 1, words + count);
  const Device device = std::erase(arguments, "--vulkan") > 0 ? Device::vulkan() : Device::cuda();
  const DType precision = std::erase(arguments, "--fp16") > 0 ? DType::f16 : DType::f32;
  const bool only_windows = std::erase(arguments, "--windows") > 0;
  if (arguments.size() < 2)
    throw std::invalid_argument(
        "usage: gpu_steps [--vulkan] [--fp16] [--windows] MODEL SIZExSIZE...");
  const lower::Lowering model(onnx::load_model(arguments.front()), ops::builtin_operators());
  for (const std::string& sizes : std::span(arguments).subspan(1)) {
    std::cout << arguments.front() << ' ' << sizes << '\n';
    StepTimer(model, parse_sizes(sizes), device, precision, only_windows).print();
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
