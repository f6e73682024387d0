#include "ops/lower.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <set>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "ops/operators.h"
#include "ops/support.h"

namespace headrace::ops {
namespace {

void push_nodes(const onnx::Graph& graph, std::vector<Task>& tasks) {
  for (const onnx::Node& node : std::views::reverse(graph.nodes)) tasks.push_back({&node});
}

Shape substitute(const Shape& dims, const Symbols& symbols) {
  Shape result;
  for (const Dim& dim : dims) result.push_back(dim.substitute(symbols.values()));
  return result;
}

// An expression can double in length with every node, and then takes for ever to evaluate. Fixing
// it at its sample costs a Program for each size instead.
Value untangled(const Value& value) {
  constexpr int kLongest = 256;
  const auto* sizes = value.as<ir::Sizes>();
  Shape dims = sizes != nullptr ? sizes->values : value.shape();
  const auto is_tangled = [](const Dim& dim) { return is_longer_than(dim, kLongest); };
  if (std::ranges::none_of(dims, is_tangled)) return value;
  for (Dim& dim : dims) {
    if (is_tangled(dim)) dim = dim.specialize();
  }
  if (sizes != nullptr) return ir::apply(ir::Sizes{dims}, {}, value.dtype(), value.shape());
  return {ir::Reshape{}, {value}, value.dtype(), dims};
}

/// One pass over the tasks of a segment.
class Interpreter final : public ValueReader {
 public:
  Interpreter(const onnx::Graph& main, Values weights, const Frontier& start,
              std::shared_ptr<Symbols> symbols)
      : main_(main),
        start_(start),
        symbols_(std::move(symbols)),
        values_(std::move(weights)),
        tasks_(start.tasks),
        answers_(start.answers) {
    for (const auto& [id, value] : start.live) values_[id] = renewed(value);
  }

  Segment run() {
    try {
      while (!tasks_.empty()) run_next_task();
    } catch (const Unknown& unknown) {
      return suspend(unknown.value);
    }
    Values outputs;
    for (const onnx::Declaration& output : main_.outputs) {
      const Value& value = outputs.emplace_back(values_[output.name.id]);
      if (!output.has_type || value.dtype() == output.info.dtype) continue;
      fail(ErrorKind::invalid_model, "output '{}' is declared as {} but computed as {}",
           output.name.text, output.info.dtype, value.dtype());
    }
    return {symbols_, std::move(outputs), std::nullopt};
  }

  std::vector<Dim> read(const Value& value) override {
    const auto answer = answers_.find(reads_++);
    if (auto known = ir::known_sizes(value)) return *std::move(known);
    if (value.is_constant()) return to_dims(as_symbols(ir::evaluate(value)));
    const auto count = static_cast<size_t>(value.element_count().specialize());
    if (count == 0) return {};
    if (answer == answers_.end()) throw Unknown{value};
    const auto dims = symbols_->values().subspan(answer->second, count);
    answered_.emplace_back(value, Shape(dims.begin(), dims.end()));
    return answered_.back().second;
  }

 private:
  /// Unwinds an operator's lowering, which starts over in the next segment.
  struct Unknown {
    Value value;
  };

  /// A value that an earlier segment left, in this one's symbols.
  Value renewed(const Value& value) const {
    if (value.is_constant()) return value;
    ir::Primitive primitive = value.primitive();
    if (auto* sizes = std::get_if<ir::Sizes>(&primitive)) {
      sizes->values = substitute(sizes->values, *symbols_);
    }
    return ir::apply(primitive, {}, value.dtype(), substitute(value.shape(), *symbols_));
  }

  void run_next_task() {
    const Task task = tasks_.back();
    const std::string origin = to_string(*task.node);
    try {
      lower(task, origin);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", origin, error.what());
    } catch (const Unknown& unknown) {
      unknown.value.attribute_to(origin);
      throw;
    }
    // Later nodes need not read the same values again.
    for (const auto& [value, dims] : std::exchange(answered_, {})) {
      if (value.dtype() != DType::i64 && value.dtype() != DType::i32) continue;
      const Shape shape = to_dims(samples(value.shape()));
      const Value known = ir::apply(ir::Sizes{dims}, {}, value.dtype(), shape);
      std::ranges::replace(values_, value, known);
    }
    answers_.clear();
    reads_ = 0;
  }

  void lower(const Task& task, const std::string& origin) {
    Values inputs;
    for (const onnx::Name& input : task.node->inputs) {
      inputs.push_back(input.id == onnx::Name::kAbsent ? Value() : values_[input.id]);
    }
    const Node node(*task.node, std::move(inputs), *this);
    Values results;
    if (task.branch != nullptr) {
      for (const auto& output : task.branch->outputs) results.push_back(values_[output.name.id]);
    } else if (is_if(*task.node)) {
      enter_branch(node);
      return;
    } else if (node.output_count() > 0) {
      results = std::visit([&](auto formula) { return Values{formula(node)}; },
                           find_operator(*task.node)->lower);
    }
    for (size_t i = 0; i < node.output_count(); ++i) {
      if (!node.wants_output(i)) continue;
      if (i >= results.size() || !results[i]) {
        fail(ErrorKind::unsupported, "output {} is not supported", i);
      }
      results[i] = untangled(results[i]);
      results[i].attribute_to(origin);
      values_[task.node->outputs[i].id] = results[i];
    }
    tasks_.pop_back();
  }

  // The condition becomes a guard, and the branch taken is lowered in line.
  void enter_branch(const Node& node) {
    const char* name = node.size(node.input(0)) != 0 ? "then_branch" : "else_branch";
    const onnx::Graph& branch = *node.attr<std::shared_ptr<onnx::Graph>>(name);
    if (!branch.inputs.empty() || branch.outputs.size() != node.output_count()) {
      fail(ErrorKind::invalid_model, "{} must take no inputs and give {} outputs", name,
           node.output_count());
    }
    tasks_.back().branch = &branch;
    push_nodes(branch, tasks_);
  }

  std::set<int> ids_still_read() const {
    std::set<int> ids;
    for (const auto& output : main_.outputs) ids.insert(output.name.id);
    for (const Task& task : tasks_) {
      if (task.branch != nullptr) {
        for (const auto& output : task.branch->outputs) ids.insert(output.name.id);
        continue;
      }
      for (const onnx::Name& name : task.node->inputs) ids.insert(name.id);
      for (const onnx::Name& name : task.node->captures) ids.insert(name.id);
    }
    ids.erase(onnx::Name::kAbsent);
    return ids;
  }

  Segment suspend(const Value& unknown) const {
    Frontier next{tasks_, {}, start_.symbol_bounds, answers_, symbols_};
    next.answers[reads_ - 1] = next.symbol_bounds.size();
    next.symbol_bounds.resize(next.symbol_bounds.size() + unknown.element_count().sample());
    Values outputs;
    for (const int id : ids_still_read()) {
      const Value& value = values_[id];
      if (!value) continue;
      if (value.is_constant() || value.is<ir::Sizes>()) {
        next.live[id] = value;
      } else {
        next.live[id] = ir::input(static_cast<int>(outputs.size()), value.dtype(), value.shape());
        outputs.push_back(value);
      }
    }
    outputs.push_back(unknown);
    return {symbols_, std::move(outputs), std::move(next)};
  }

  const onnx::Graph& main_;
  const Frontier& start_;
  std::shared_ptr<Symbols> symbols_;
  Values values_;  ///< By value id.
  std::vector<Task> tasks_;
  std::map<int, size_t> answers_;
  std::vector<std::pair<Value, Shape>> answered_;
  int reads_ = 0;
};

}  // namespace

std::vector<int64_t> as_symbols(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return to_integers(tensor);
  std::vector<int64_t> bits;
  for (const double real : to_reals(tensor)) bits.push_back(std::bit_cast<int64_t>(real));
  return bits;
}

Lowering::Lowering(onnx::Model model) : model_(std::move(model)), weights_(model_.value_count) {
  require_support(model_.graph);
  onnx::for_each_graph(model_.graph, [&](const onnx::Graph& graph) {
    for (const auto& [name, tensor, problem] : graph.initializers) {
      weights_[name.id] = ir::weight(tensor, name.id);
    }
  });
  infer_output_types();
}

// People look inside a model by adding outputs that have only a name. Lowering tells their types.
void Lowering::infer_output_types() {
  constexpr int64_t kGuessedSize = 64;
  std::vector<onnx::Declaration>& outputs = model_.graph.outputs;
  const auto untyped = std::ranges::find(outputs, false, &onnx::Declaration::has_type);
  if (untyped == outputs.end()) return;
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorKind::unsupported, "output '{}' needs a declared type, since inferring it failed: {}",
         untyped->name.text, reason);
  };
  std::vector<int> ranks;
  for (const onnx::Declaration& input : graph().inputs) {
    if (!has_default(input) && !input.info.shape) refuse("an input has no declared rank");
    ranks.push_back(has_default(input) ? -1 : static_cast<int>(input.info.shape->size()));
  }
  const Frontier start = entry(ranks);
  std::vector<int64_t> sample;
  for (const Bounds& bounds : start.symbol_bounds) {
    sample.push_back(std::clamp(kGuessedSize, bounds.lowest, bounds.highest));
  }
  Segment segment;
  try {
    segment = lower(start, sample);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_argument) throw;
    refuse(error.what());
  }
  if (segment.next) refuse("shapes depend on the inputs' values");
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].info.dtype = segment.outputs[i].dtype();
    outputs[i].has_type = true;
  }
}

Frontier Lowering::entry(std::span<const int> ranks) const {
  Frontier start;
  push_nodes(graph(), start.tasks);
  std::vector<int64_t> sample;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const auto& declared = graph().inputs[i].info.shape;
    for (int axis = 0; axis < ranks[i]; ++axis) {
      const auto fixed = declared ? (*declared)[axis].size : std::nullopt;
      start.symbol_bounds.push_back(fixed ? Bounds{*fixed, *fixed} : kSizeBounds);
      sample.push_back(fixed.value_or(0));
    }
  }
  start.symbols = std::make_shared<const Symbols>(sample, start.symbol_bounds);
  auto next_symbol = start.symbols->values().begin();
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i] < 0) continue;
    const onnx::Declaration& input = graph().inputs[i];
    const auto slot = static_cast<int>(start.live.size());
    start.live[input.name.id] =
        ir::input(slot, input.info.dtype, {next_symbol, next_symbol + ranks[i]});
    next_symbol += ranks[i];
  }
  return start;
}

// Lowering again after symbols have merged gives a graph that is canonical throughout.
Segment Lowering::lower(const Frontier& start, SymbolValues sample) const {
  constexpr int kMostRounds = 4;
  const auto symbols = std::make_shared<Symbols>(sample, start.symbol_bounds);
  for (int round = 1;; ++round) {
    Segment segment = Interpreter(graph(), weights_, start, symbols).run();
    if (round == kMostRounds || !symbols->refine()) {
      symbols->freeze();
      return segment;
    }
  }
}

}  // namespace headrace::ops
