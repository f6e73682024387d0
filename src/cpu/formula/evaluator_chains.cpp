// Joins an Evaluator's cheap operations into chains, each of which is then one pass over a chunk.
// Requantizing is half a dozen such operations, and would cost more than the matmul.
#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "base/elements.h"
#include "cpu/formula/evaluator.h"
#include "cpu/simd/array_routines.h"
#include "ir/reference.h"

namespace headrace::cpu {
namespace {

using ir::MapOp;
using Op = simd::ChainLink::Op;

bool is_8_bit(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }

std::optional<Op> link_for(MapOp op, DType dtype) {
  if (dtype == DType::i32 && op == MapOp::add) return Op::add_integer;
  if (dtype == DType::i32 && op == MapOp::subtract) return Op::subtract_integer;
  if (dtype != DType::f32) return std::nullopt;
  switch (op) {
    case MapOp::add: return Op::add;
    case MapOp::subtract: return Op::subtract;
    case MapOp::multiply: return Op::multiply;
    case MapOp::divide: return Op::divide;
    case MapOp::maximum: return Op::at_least;
    case MapOp::minimum: return Op::at_most;
    case MapOp::abs: return Op::abs;
    case MapOp::round: return Op::round;
    default: return std::nullopt;
  }
}

/// An operand's first element, if its buffer counts up by ones and stays far from wrapping.
std::optional<int64_t> first_position(const ir::Operand& operand,
                                      const ir::ConcreteLayout& layout) {
  constexpr int64_t kLongestTable = 4096, kFarthest = int64_t{1} << 60;
  const auto is_modest = [](int64_t number) { return -kFarthest < number && number < kFarthest; };
  if (!is_modest(layout.offset)) return std::nullopt;
  if (operand.buffer == ir::Operand::kAddresses) return layout.offset;
  const ir::Value& table = view_base(operand.value);
  if (table.dtype() != DType::i64 || !table.is_constant() || !layout_in_base(operand.value) ||
      table.element_count().sample() > kLongestTable) {
    return std::nullopt;
  }
  const std::vector<int64_t> numbers = to_integers(ir::evaluate(table));
  const auto is_gap = [&](int64_t a, int64_t b) { return !is_modest(a) || a + 1 != b; };
  if (numbers.size() < 2 || std::ranges::adjacent_find(numbers, is_gap) != numbers.end())
    return std::nullopt;
  return numbers.front() + layout.offset;
}

}  // namespace

double FormulaEvaluator::literal_at(int operation) const {
  return operations_[operation].kind == Kind::literal ? operations_[operation].instruction->real
                                                      : NAN;
}

std::optional<FormulaEvaluator::Links> FormulaEvaluator::cast_links(const Operation& cast) const {
  const Operation& source = operations_[cast.arguments[0]];
  if (cast.dtype == DType::i32 && is_8_bit(source.dtype)) return Links{};
  if (cast.dtype == DType::u8 && source.dtype == DType::i8) return Links{{Op::keep_byte}};
  if (cast.dtype == DType::f32 && (is_8_bit(source.dtype) || source.dtype == DType::i32)) {
    return Links{{Op::to_float}};
  }
  return std::nullopt;
}

std::optional<FormulaEvaluator::Links> FormulaEvaluator::links_of(const Operation& map) const {
  if (map.op == MapOp::cast) return cast_links(map);
  if (map.op == MapOp::quantize) {
    const auto lowest = static_cast<float>((map.dtype == DType::u8 ? 0 : -128) - map.zero_point);
    return Links{{.op = Op::quantize, .quantization = {lowest, lowest + 255, map.zero_point}}};
  }
  if (map.op == MapOp::bit_xor && map.dtype == DType::u8 && literal_at(map.arguments[1]) == 0x80)
    return Links{{Op::flip_top_bit}};
  const std::optional<Op> op = map.leaks ? Op::leak
                               : map.op  ? link_for(*map.op, map.dtype)
                                         : std::nullopt;
  if (!op) return std::nullopt;
  const int other = map.arguments.back();
  if ((op == Op::at_least || op == Op::at_most) && std::isnan(literal_at(other))) {
    return std::nullopt;
  }
  const Operation& operand = operations_[other];
  const bool is_uniform = operand.is_uniform || (takes_single_rows_ && operand.same_along_rows);
  return Links{{*op, other, is_uniform}};
}

// Dequantizing often follows at once, and starts by taking a zero point away.
void FormulaEvaluator::append(Links& links, const simd::ChainLink& link) const {
  constexpr int kLargestZeroPoint = 256;
  const bool follows_quantize = !links.empty() && links.back().op == Op::quantize;
  if (follows_quantize && link.op == Op::subtract_integer &&
      std::abs(literal_at(link.operand)) <= kLargestZeroPoint) {
    links.back().quantization.shift -= static_cast<int32_t>(literal_at(link.operand));
  } else {
    links.push_back(link);
  }
}

std::vector<int> FormulaEvaluator::count_readers() const {
  std::vector<int> readers(operations_.size());
  for (const Operation& operation : operations_) {
    if (operation.is_absorbed) continue;
    for (const int argument : operation.arguments) ++readers[argument];
  }
  ++readers[value_];
  return readers;
}

void FormulaEvaluator::find_leaks() {
  const std::vector<int> readers = count_readers();
  for (Operation& choice : operations_) {
    if (choice.op != MapOp::select || choice.dtype != DType::f32) continue;
    const int x = choice.arguments[2];
    const auto is_own = [&](int i, MapOp op) {
      return readers[i] == 1 && operations_[i].op == op && operations_[i].arguments[0] == x;
    };
    if (!is_own(choice.arguments[0], MapOp::less) || !is_own(choice.arguments[1], MapOp::multiply))
      continue;
    Operation &test = operations_[choice.arguments[0]], &product = operations_[choice.arguments[1]];
    if (literal_at(test.arguments[1]) != 0) continue;
    test.is_absorbed = product.is_absorbed = choice.leaks = true;
    choice.arguments = product.arguments;
  }
}

void FormulaEvaluator::find_swishes() {
  const std::vector<int> readers = count_readers();
  for (Operation& product : operations_) {
    if (product.op != MapOp::multiply || product.dtype != DType::f32 || product.is_absorbed)
      continue;
    const int x = std::ranges::min(product.arguments), later = std::ranges::max(product.arguments);
    Operation& gate = operations_[later];
    if (gate.op != MapOp::sigmoid || gate.arguments[0] != x || readers[later] != 1) continue;
    gate.is_absorbed = true;
    product.arguments = {x};
    product.function = simd::array_routines().swish;
    product.op.reset();
  }
}

// Triangular masks and one-hot rows, which would otherwise take two int64 for each element.
void FormulaEvaluator::find_position_comparisons(const ir::Step& step) {
  const std::vector<int> readers = count_readers();
  for (Operation& comparison : operations_) {
    const auto& op = comparison.op;
    if (comparison.is_absorbed ||
        (op != MapOp::equal && op != MapOp::less && op != MapOp::less_equal))
      continue;
    const bool is_first = operations_[comparison.arguments[1]].same_along_rows;
    const int positions = comparison.arguments[is_first ? 0 : 1];
    const int bound = comparison.arguments[is_first ? 1 : 0];
    Operation& load = operations_[positions];
    if (!operations_[bound].same_along_rows || load.kind != Kind::load ||
        load.layout->strides.back() != 1)
      continue;
    const auto first = first_position(step.operands[load.instruction->operand], *load.layout);
    if (!first) continue;
    comparison.positions = PositionsCompared{positions, *first, is_first};
    comparison.arguments = {bound};
    load.is_absorbed = readers[positions] == 1;
  }
}

void FormulaEvaluator::join_chains() {
  const std::vector<int> readers = count_readers();
  const auto is_open = [&](int i) { return operations_[i].source >= 0 && readers[i] == 1; };
  for (Operation& operation : operations_) {
    if (operation.is_absorbed) continue;
    std::vector<int>& arguments = operation.arguments;
    const bool commutes = operation.op == MapOp::add || operation.op == MapOp::multiply;
    if (commutes && !is_open(arguments[0]) &&
        (is_open(arguments[1]) || operations_[arguments[0]].is_uniform)) {
      std::swap(arguments[0], arguments[1]);
    }
    const std::optional<Links> links = links_of(operation);
    if (!links) continue;
    operation.source = arguments[0];
    if (is_open(arguments[0])) {
      Operation& before = operations_[arguments[0]];
      operation.source = before.source;
      operation.links = std::move(before.links);
      before.is_absorbed = true;
    }
    for (const simd::ChainLink& link : *links) append(operation.links, link);
  }
}

void FormulaEvaluator::note_how_values_are_read() {
  has_only_chains_ = operations_[value_].source >= 0;
  for (const Operation& operation : operations_) {
    if (operation.is_absorbed) continue;
    if (operation.source >= 0) {
      operations_[operation.source].is_read_whole = true;
      for (const simd::ChainLink& link : operation.links) {
        if (link.op <= Op::subtract_integer && !link.is_uniform)
          operations_[link.operand].is_read_whole = true;
      }
      continue;
    }
    for (const int argument : operation.arguments) {
      Operation& read = operations_[argument];
      read.is_read_dense = true;
      const bool takes_one_a_row = operation.kind == Kind::gather || operation.positions;
      if (!takes_one_a_row || !read.same_along_rows) read.is_read_whole = true;
      has_only_chains_ = false;
    }
  }
  operations_[value_].is_read_whole = operations_[value_].is_read_dense = true;
}

}  // namespace headrace::cpu
