#include "lower/interpreter.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "ir/build.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "lower/composite.h"
#include "lower/formulas.h"
#include "lower/handover.h"
#include "lower/support.h"

namespace headrace::lower {
namespace {

/// So few nodes after an If are compiled with each of its branches, which spares a segment.
constexpr int kLongestSharedTail = 8;

bool has_id(const std::vector<onnx::Name>& names, int id) {
  return std::ranges::count(names, id, &onnx::Name::id) > 0;
}

/// Each segment that imports or exports a list of known items pays for all of them.
bool is_long_list(const Value& value) {
  constexpr size_t kLongestShortList = 16;
  return has_known_items(value) && value.inputs().size() > kLongestShortList;
}

class Interpreter final : public Oracle {
 public:
  Interpreter(const Lowering& model, const Frontier& start, const Advice& advice, Importer& inputs,
              std::vector<int>& guard_places)
      : model_(model),
        outline_(model.outline()),
        start_(start),
        advice_(advice),
        inputs_(inputs),
        symbols_(*inputs.symbols()),
        guard_places_(guard_places),
        place_(start.place) {
    take_arrivals();
  }

  Segment run() {
    try {
      while (outline_.node_at(place_) != nullptr || &outline_.graph_at(place_) != start_.graph) {
        if (should_cut()) return cut();
        advance();
      }
    } catch (const Question& question) {
      return suspend(question);
    }
    return finish();
  }

  std::vector<Dim> read(const Value& value) override {
    const auto answer = elements_.find(questions_++);
    if (auto known = ir::known_sizes(value)) return *std::move(known);
    if (value.is_constant()) return to_dims(as_symbols(ir::evaluate(value)));
    const int64_t count = value.element_count().specialize();
    if (count == 0) return {};
    if (answer == elements_.end()) throw Question{{value}};
    expect(std::ssize(answer->second) == count, "a formula that asks the same questions again");
    answered_.emplace_back(value, answer->second);
    return answer->second;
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

  // ---- Values

  void take_arrivals() {
    auto symbol = symbols_.values().begin();
    const auto take_symbols = [&](int count) {
      symbol += count;
      return Shape(symbol - count, symbol);
    };
    int slot = 0;
    const auto take_tensor = [&] {
      const Arrival& arrival = start_.arrivals[slot++];
      const Shape sizes = take_symbols(arrival.symbol_count());
      return arrival.is_size ? reshape(ir::size_scalar(sizes[0]), Shape(arrival.rank, 1))
                             : any_input(slot - 1, arrival.dtype, sizes);
    };
    for (const int id : start_.input_ids) define(id, take_tensor());
    for (const auto& [question, elements, result_count] : start_.answers) {
      if (elements > 0) {
        elements_[question] = take_symbols(elements);
        continue;
      }
      Values& results = results_[question];
      while (results.size() < result_count) results.push_back(take_tensor());
    }
  }

  void define(int id, Value value) {
    values_[id] = std::move(value);
    defined_.push_back(id);
  }

  Value value_of(int id, bool is_only_passed = false) {
    if (id == onnx::Name::kAbsent) return {};
    if (const auto found = values_.find(id); found != values_.end()) return found->second;
    const Value& weight = model_.weights()[id];
    if (weight && !outline_.is_graph_input(id)) return weight;
    // A formula that starts over must see the operands that it saw, or it might ask anew.
    const auto loose = advice_.loose.find(id);
    const bool is_loose = loose != advice_.loose.end() &&
                          !(is_resumed() && has_id(outline_.node_at(start_.place)->inputs, id));
    const Value imported =
        inputs_.import({id, place_, is_loose ? &loose->second : nullptr, is_only_passed});
    if (imported && is_long_list(imported)) {
      has_read_long_list_ = true;
      defined_.push_back(id);
    }
    return values_[id] = imported ? imported : weight;
  }

  // ---- Nodes

  void advance() {
    const bool is_branch_end = outline_.node_at(place_) == nullptr;
    const int place = is_branch_end ? outline_.owner_of(place_) : place_;
    const std::string origin = to_string(*outline_.node_at(place));
    try {
      if (is_branch_end) {
        leave_branch(origin);
      } else {
        lower_node(origin);
      }
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", origin, error.what());
    } catch (const Question& question) {
      for (const Value& operand : question.operands) operand.attribute_to(origin);
      guard_places_.resize(symbols_.guards().size(), place);
      throw;
    }
    guard_places_.resize(symbols_.guards().size(), place);
    remember_answers(*outline_.node_at(place));
    drop_dead_lists(*outline_.node_at(place));
    elements_.clear();
    results_.clear();
    questions_ = 0;
  }

  void lower_node(const std::string& origin) {
    const onnx::Node& source = *outline_.node_at(place_);
    Values inputs;
    for (const onnx::Name& input : source.inputs) inputs.push_back(value_of(input.id));
    const Node node(source, std::move(inputs), *this);
    if (is_if(source)) return enter_branch(node);
    if (node.output_count() > 0) define_outputs(source, model_.apply(node), origin);
    place_ = outline_.after(place_);
  }

  // A list that grows item by item would otherwise be held at each of its lengths.
  void drop_dead_lists(const onnx::Node& node) {
    for (const onnx::Name& input : node.inputs) {
      if (input.id == onnx::Name::kAbsent || outline_.is_live(input.id, place_)) continue;
      const auto found = values_.find(input.id);
      if (found != values_.end() && found->second && is_long_list(found->second))
        values_.erase(found);
    }
  }

  void define_outputs(const onnx::Node& node, const Values& results, const std::string& origin) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].id == onnx::Name::kAbsent) continue;
      if (i >= results.size() || !results[i])
        fail(ErrorKind::unsupported, "output {} is not supported", i);
      Value result = with_short_sizes(results[i]);
      result.attribute_to(origin);
      define(node.outputs[i].id, std::move(result));
    }
  }

  // Later nodes need not read the same values again.
  void remember_answers(const onnx::Node& node) {
    for (const auto& [value, dims] : std::exchange(answered_, {})) {
      if (value.dtype() != DType::i64 && value.dtype() != DType::i32) continue;
      const Shape shape = to_dims(samples(value.shape()));
      for (const onnx::Name& input : node.inputs) {
        if (input.id != onnx::Name::kAbsent && value_of(input.id) == value)
          define(input.id, ir::apply(ir::Sizes{dims}, {}, value.dtype(), shape));
      }
    }
  }

  // The condition becomes a guard, and the branch taken is lowered in line.
  void enter_branch(const Node& node) {
    const char* name = node.size(node.input(0)) != 0 ? "then_branch" : "else_branch";
    const onnx::Graph& branch = node.graph_attr(name);
    if (!branch.inputs.empty() || branch.outputs.size() != node.output_count()) {
      fail(ErrorKind::invalid_model, "{} must take no inputs and give {} outputs", name,
           node.output_count());
    }
    place_ = outline_.start_of(branch);
  }

  void leave_branch(const std::string& origin) {
    const int owner = outline_.owner_of(place_);
    define_outputs(*outline_.node_at(owner), outputs_of(outline_.graph_at(place_)), origin);
    place_ = outline_.after(owner);
    // Other paths through this If have segments of their own, which join here.
    const bool began_earlier = owner < start_.place || (owner == start_.place && is_resumed());
    is_at_join_ = began_earlier && is_long_tail(place_);
  }

  bool is_resumed() const { return !start_.answers.empty(); }

  /// Whether many nodes follow before the next If, which most likely ends the segment anyway.
  bool is_long_tail(int place) const {
    for (int count = 0; count <= kLongestSharedTail; place = outline_.after(place)) {
      const onnx::Node* node = outline_.node_at(place);
      if (node == nullptr || is_if(*node)) return false;
      if (node->op_type != "Identity" && node->op_type != "Constant") ++count;
    }
    return true;
  }

  Values outputs_of(const onnx::Graph& graph) {
    const bool is_main = &graph == &model_.graph();
    Values outputs;
    for (const onnx::Declaration& output : graph.outputs)
      outputs.push_back(value_of(output.name.id, /*is_only_passed=*/is_main));
    return outputs;
  }

  // ---- Ends

  bool should_cut() const {
    if (place_ == start_.place || outline_.node_at(place_) == nullptr) return false;
    return is_at_join_ || (advice_.is_cut && advice_.is_cut(place_));
  }

  Segment new_segment() const {
    Segment segment;
    segment.symbols = inputs_.symbols();
    segment.imports = inputs_.imports();
    return segment;
  }

  Segment finish() {
    const Values outputs = outputs_of(*start_.graph);
    Segment segment = new_segment();
    Handover handover(segment, inputs_);
    const bool is_main = start_.graph == &model_.graph();
    for (size_t i = 0; i < outputs.size(); ++i) {
      const onnx::Declaration& output = start_.graph->outputs[i];
      const Value& value = outputs[i];
      const bool is_empty = output.info.optional && value.dtype() == DType::none;
      if (is_main && output.has_type && !is_empty && value.dtype() != output.info.dtype) {
        fail(ErrorKind::invalid_model, "output '{}' is declared as {} but computed as {}",
             output.name.text, output.info.dtype, value.dtype());
      }
      segment.results.push_back(is_main ? handover.output(value) : handover.result(value));
    }
    return segment;
  }

  Segment cut() {
    Segment segment = new_segment();
    Handover handover(segment, inputs_);
    hand_on(segment, handover);
    return segment;
  }

  Segment suspend(const Question& question) {
    const onnx::Node& node = *outline_.node_at(place_);
    for (const onnx::Name& input : node.inputs) {
      if (inputs_.is_loose(input.id)) defined_.push_back(input.id);
    }
    Segment segment = new_segment();
    segment.origin = to_string(node);
    segment.step = question.step;
    Handover handover(segment, inputs_);
    for (const Value& operand : question.operands)
      segment.results.push_back(handover.result(operand));
    if (question.body) segment.body = body_of(*question.body, segment, handover);
    hand_on(segment, handover);

    if (place_ == start_.place && is_resumed()) {
      segment.next = start_;
      segment.repeated_symbols = start_.symbol_bounds.size();
    }
    Frontier& next = *segment.next;
    Answer& answer = next.answers.emplace_back(Answer{questions_ - 1});
    if (!question.step) {
      const Value& unknown = question.operands.front();
      answer.elements = static_cast<int>(unknown.element_count().sample());
      next.symbol_bounds.resize(next.symbol_bounds.size() + answer.elements);
      segment.reads_counter = depends_only_on_first_input(unknown);
    }
    return segment;
  }

  void hand_on(Segment& segment, Handover& handover) {
    std::ranges::sort(defined_);
    defined_.erase(std::unique(defined_.begin(), defined_.end()), defined_.end());
    for (const int id : defined_) {
      if (!outline_.is_live(id, place_)) continue;
      const Value& value = values_.at(id);
      segment.exports.push_back(should_pack(id, value, segment) ? handover.packed(id, value)
                                                                : handover.exported(id, value));
    }
    segment.released = outline_.dying_between(start_.place, place_);
    segment.next = Frontier{start_.graph, place_};
  }

  /// The items of a long list stay known to the first segment that reads them, but not to any
  /// number of later ones, nor to each run of a body.
  bool should_pack(int id, const Value& value, const Segment& segment) const {
    if (!is_long_list(value)) return false;
    return has_read_long_list_ || (segment.body && has_id(outline_.node_at(place_)->captures, id));
  }

  Body body_of(const Subgraph& subgraph, Segment& segment, Handover& handover) const {
    Body body{{subgraph.graph, outline_.start_of(*subgraph.graph)}, {}, subgraph.counts};
    for (const onnx::Name& name : outline_.node_at(place_)->captures)
      body.captures.push_back(name.id);
    for (size_t i = 0; i < subgraph.graph->inputs.size(); ++i) {
      const int id = subgraph.graph->inputs[i].name.id;
      if (i < subgraph.fixed.size() && subgraph.fixed[i]) {
        segment.exports.push_back(handover.exported(id, subgraph.fixed[i]));
      } else {
        body.start.input_ids.push_back(id);
      }
    }
    return body;
  }

  static bool depends_only_on_first_input(const Value& value) {
    return std::ranges::all_of(ir::topological_order({&value, 1}), [](const Value& part) {
      return !part.is<ir::Input>() || part.as<ir::Input>()->index == 0;
    });
  }

  const Lowering& model_;
  const Outline& outline_;
  const Frontier& start_;
  const Advice& advice_;
  Importer& inputs_;
  Symbols& symbols_;
  std::vector<int>& guard_places_;

  int place_;
  bool is_at_join_ = false;
  bool has_read_long_list_ = false;
  std::unordered_map<int, Value> values_;  ///< By value id.
  std::vector<int> defined_;  ///< The ids that the environment lacks, or has otherwise.

  // Of the node at hand, by the ordinal of its question.
  int questions_ = 0;
  std::map<int, Shape> elements_;
  std::map<int, Values> results_;
  std::vector<std::pair<Value, Shape>> answered_;
};

}  // namespace

Segment interpret(const Lowering& model, const Frontier& start, const Advice& advice,
                  Importer& inputs, std::vector<int>& guard_places) {
  return Interpreter(model, start, advice, inputs, guard_places).run();
}

}  // namespace headrace::lower
