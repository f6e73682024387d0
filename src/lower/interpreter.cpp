#include "lower/interpreter.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/dtype.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "ir/storage.h"
#include "ir/value_map.h"
#include "lower/composite.h"
#include "lower/formulas.h"
#include "lower/support.h"

namespace headrace::lower {
namespace {

Shape substitute(const Shape& dims, const Symbols& symbols) {
  Shape result;
  for (const Dim& dim : dims) result.push_back(dim.substitute(symbols.values()));
  return result;
}

// An expression can double in length with every node, and then takes for ever to evaluate. Fixing
// it at its sample costs a Program for each size instead.
Value untangled(const Value& value) {
  constexpr int kLongest = 256;
  if (!is_computable(value.dtype())) return value;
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

/// Hands values on from a segment that ends, adding to what it computes.
class Handover {
 public:
  Handover(Segment& segment, int input_count) : segment_(segment), input_count_(input_count) {}

  /// `value` as one of the segment's results.
  Value result(const Value& value) {
    return with_parts(value, [&](const Value& part) {
      if (part.is<ir::Sizes>()) return part;
      if (!part.is_constant()) return ir::input(slot_of(part), part.dtype(), part.shape());
      // Every call reads it, so it has storage that no packed form will replace.
      return ir::stored(ir::evaluate(part), part.key());
    });
  }

  /// As `result`, but computed into memory of its own, even if it is a constant or a repeat.
  Value output(const Value& value) {
    if (!is_computable(storage_type(value.dtype()))) return result(value);
    return with_parts(value, [&](const Value& part) {
      if (part.is<ir::Input>()) return part;
      return ir::input(compute(part), part.dtype(), part.shape());
    });
  }

  /// `value` as a later segment sees it, whose inputs are the slots in `taken`.
  Value passed(const Value& value, std::vector<int>& taken) {
    return with_parts(value, [&](const Value& part) {
      if (part.is_constant() || part.is<ir::Sizes>()) return part;
      auto found = std::ranges::find(taken, slot_of(part));
      if (found == taken.end()) found = taken.insert(found, slot_of(part));
      return ir::input(static_cast<int>(found - taken.begin()), part.dtype(), part.shape());
    });
  }

 private:
  int slot_of(const Value& value) {
    if (const auto* input = value.as<ir::Input>()) return input->index;
    if (!slots_.contains(value)) slots_[value] = compute(value);
    return slots_[value];
  }

  int compute(const Value& value) {
    segment_.computed.push_back(value);
    return input_count_ + static_cast<int>(segment_.computed.size()) - 1;
  }

  Segment& segment_;
  int input_count_;
  ir::ValueMap<int> slots_;
};

class Interpreter final : public Oracle {
 public:
  Interpreter(const Lowering& model, const Frontier& start, std::shared_ptr<Symbols> symbols)
      : model_(model),
        start_(start),
        symbols_(std::move(symbols)),
        values_(model.weights()),
        tasks_(start.tasks),
        answers_(start.answers) {
    for (const auto& [id, value] : start.live) values_[id] = renewed(value);
    for (const auto& [question, results] : start.results) {
      Values& renewed_results = results_[question];
      for (const Value& result : results) renewed_results.push_back(renewed(result));
    }
    const Values arrived = arrivals();
    if (start.last_question >= 0) results_[start.last_question] = arrived;
    for (size_t i = 0; i < start.arrival_ids.size(); ++i) {
      values_[start.arrival_ids[i]] = arrived[i];
    }
  }

  Segment run() {
    try {
      while (!tasks_.empty()) run_next_task();
    } catch (const Question& question) {
      return suspend(question);
    }
    return finish();
  }

  std::vector<Dim> read(const Value& value) override {
    const auto answer = answers_.find(questions_++);
    if (auto known = ir::known_sizes(value)) return *std::move(known);
    if (value.is_constant()) return to_dims(as_symbols(ir::evaluate(value)));
    const auto count = static_cast<size_t>(value.element_count().specialize());
    if (count == 0) return {};
    if (answer == answers_.end()) throw Question{{value}};
    const auto dims = symbols_->values().subspan(answer->second, count);
    answered_.emplace_back(value, Shape(dims.begin(), dims.end()));
    return answered_.back().second;
  }

  Values run(Opaque step, Values operands, const Subgraph* body) override {
    const auto results = results_.find(questions_++);
    if (results != results_.end()) return results->second;
    for (Value& operand : operands) operand = operand ? operand : none();
    throw Question{std::move(operands), std::move(step),
                   body != nullptr ? std::optional(*body) : std::nullopt};
  }

  std::shared_ptr<const void> prepared(Key key, const Maker& make) override {
    return model_.prepared(key, make);
  }

 private:
  /// Unwinds an operator's lowering, which starts over in the next segment.
  struct Question {
    Values operands;
    std::optional<Opaque> step = std::nullopt;  ///< Without one, the operand is read.
    std::optional<Subgraph> body = std::nullopt;
  };

  /// A value that an earlier segment left, in this one's symbols.
  Value renewed(const Value& value) const {
    return with_parts(value, [&](const Value& part) {
      if (part.is_constant()) return part;
      Shape shape = substitute(part.shape(), *symbols_);
      if (const auto* input = part.as<ir::Input>()) {
        return ir::input(input->index, part.dtype(), std::move(shape));
      }
      return ir::apply(ir::Sizes{substitute(part.as<ir::Sizes>()->values, *symbols_)}, {},
                       part.dtype(), std::move(shape));
    });
  }

  Values arrivals() const {
    Values values(start_.arrivals.size());
    auto end = symbols_->values().end();
    int slot = start_.input_count;
    for (size_t i = values.size(); i-- > 0;) {
      const auto [dtype, rank, is_size] = start_.arrivals[i];
      const Shape sizes(end - (is_size ? 1 : rank), end);
      end -= std::ssize(sizes);
      --slot;
      values[i] = is_size ? reshape(ir::size_scalar(sizes[0]), Shape(rank, 1))
                          : any_input(slot, dtype, sizes);
    }
    return values;
  }

  void run_next_task() {
    const PendingNode task = tasks_.back();
    const std::string origin = to_string(*task.node);
    try {
      lower(task, origin);
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", origin, error.what());
    } catch (const Question& question) {
      for (const Value& operand : question.operands) operand.attribute_to(origin);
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
    results_.clear();
    questions_ = 0;
  }

  void lower(const PendingNode& task, const std::string& origin) {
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
      results = model_.apply(node);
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
    const onnx::Graph& branch = node.graph_attr(name);
    if (!branch.inputs.empty() || branch.outputs.size() != node.output_count()) {
      fail(ErrorKind::invalid_model, "{} must take no inputs and give {} outputs", name,
           node.output_count());
    }
    tasks_.back().branch = &branch;
    push_nodes(branch, tasks_);
  }

  std::set<int> ids_still_read() const {
    std::set<int> ids;
    for (const auto& output : start_.graph->outputs) ids.insert(output.name.id);
    for (const PendingNode& task : tasks_) {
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

  Segment finish() const {
    Segment segment;
    segment.symbols = symbols_;
    Handover handover(segment, start_.input_count);
    const bool is_main = start_.graph == &model_.graph();
    for (const onnx::Declaration& output : start_.graph->outputs) {
      const Value& value = values_[output.name.id];
      const bool is_empty = output.info.optional && value.dtype() == DType::none;
      if (is_main && output.has_type && !is_empty && value.dtype() != output.info.dtype) {
        fail(ErrorKind::invalid_model, "output '{}' is declared as {} but computed as {}",
             output.name.text, output.info.dtype, value.dtype());
      }
      segment.results.push_back(is_main ? handover.output(value) : handover.result(value));
    }
    return segment;
  }

  Segment suspend(const Question& question) const {
    Segment segment;
    segment.symbols = symbols_;
    segment.origin = to_string(*tasks_.back().node);
    segment.step = question.step;
    Handover handover(segment, start_.input_count);
    for (const Value& operand : question.operands) {
      segment.results.push_back(handover.result(operand));
    }
    if (question.body) segment.body = body_of(*question.body, handover);

    Frontier next = in_these_symbols({});
    next.graph = start_.graph;
    next.tasks = tasks_;
    next.answers = answers_;
    for (const int id : ids_still_read()) {
      if (values_[id]) next.live[id] = handover.passed(values_[id], segment.kept);
    }
    for (const auto& [ordinal, results] : results_) {
      Values& passed = next.results[ordinal];
      for (const Value& result : results) passed.push_back(handover.passed(result, segment.kept));
    }
    next.input_count = static_cast<int>(segment.kept.size());
    if (question.step) {
      next.last_question = questions_ - 1;
    } else {
      const Value& unknown = question.operands.front();
      next.answers[questions_ - 1] = next.symbol_bounds.size();
      next.symbol_bounds.resize(next.symbol_bounds.size() + unknown.element_count().sample());
      segment.reads_counter = depends_only_on_first_arrival(unknown);
    }
    segment.next = std::move(next);
    return segment;
  }

  Frontier in_these_symbols(Frontier frontier) const {
    frontier.symbol_bounds = start_.symbol_bounds;
    frontier.symbols = symbols_;
    return frontier;
  }

  // Outer constants and sizes stay what they are, so weights are prepacked and shapes are known.
  Body body_of(const Subgraph& subgraph, Handover& handover) const {
    Body body{in_these_symbols(start_of(*subgraph.graph)), {}, subgraph.counts};
    for (const onnx::Name& name : tasks_.back().node->captures) {
      body.start.live[name.id] = handover.passed(values_[name.id], body.captured);
    }
    for (size_t i = 0; i < subgraph.graph->inputs.size(); ++i) {
      const int id = subgraph.graph->inputs[i].name.id;
      if (i < subgraph.fixed.size() && subgraph.fixed[i]) {
        body.start.live[id] = handover.passed(subgraph.fixed[i], body.captured);
      } else {
        body.start.arrival_ids.push_back(id);
      }
    }
    body.start.input_count = static_cast<int>(body.captured.size());
    return body;
  }

  bool depends_only_on_first_arrival(const Value& value) const {
    const int first = start_.input_count - static_cast<int>(start_.arrivals.size());
    return std::ranges::all_of(ir::topological_order({&value, 1}), [&](const Value& part) {
      return !part.is<ir::Input>() || part.as<ir::Input>()->index == first;
    });
  }

  const Lowering& model_;
  const Frontier& start_;
  std::shared_ptr<Symbols> symbols_;
  Values values_;  ///< By value id.
  std::vector<PendingNode> tasks_;
  std::map<int, size_t> answers_;
  std::map<int, Values> results_;
  std::vector<std::pair<Value, Shape>> answered_;
  int questions_ = 0;
};

}  // namespace

Segment interpret(const Lowering& model, const Frontier& start, std::shared_ptr<Symbols> symbols) {
  return Interpreter(model, start, std::move(symbols)).run();
}

}  // namespace headrace::lower
