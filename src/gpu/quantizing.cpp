#include "gpu/quantizing.h"

namespace headrace::gpu {
namespace {

using ir::Instruction;
using ir::MapOp;

bool is_map(const Instruction& instruction, MapOp op) {
  return instruction.kind == Instruction::Kind::map && instruction.op == op;
}

class Matcher {
 public:
  explicit Matcher(const ir::Formula& formula) : instructions_(formula.instructions) {}

  /// Whether instruction `n` is `op` in float32.
  bool is(int n, MapOp op) const {
    return is_map(instructions_[n], op) && instructions_[n].dtype == DType::f32;
  }

  /// And whether its second argument is a literal in that range.
  bool is(int n, MapOp op, double lowest, double highest) const {
    if (!is(n, op)) return false;
    const Instruction& number = instructions_[second(n)];
    return number.kind == Instruction::Kind::literal && number.real >= lowest &&
           number.real <= highest;
  }

  int first(int n) const { return instructions_[n].arguments[0]; }
  int second(int n) const { return instructions_[n].arguments[1]; }

 private:
  const std::vector<Instruction>& instructions_;
};

}  // namespace

std::optional<Quantizing> as_quantizing(const ir::Formula& formula, const Instruction& last) {
  if (!is_map(last, MapOp::cast) || (last.dtype != DType::u8 && last.dtype != DType::i8))
    return std::nullopt;
  const Matcher match(formula);
  const double lowest = last.dtype == DType::u8 ? 0 : -128, highest = lowest + 255;
  const int clamped = last.arguments[0];
  if (!match.is(clamped, MapOp::minimum, highest, highest) ||
      !match.is(match.first(clamped), MapOp::maximum, lowest, lowest)) {
    return std::nullopt;
  }
  const int shifted = match.first(match.first(clamped));
  const bool is_shifted = match.is(shifted, MapOp::add, lowest, highest);
  const int rounded = is_shifted ? match.first(shifted) : shifted;
  // Within these, the reciprocal and the remainder are normal numbers.
  if (!match.is(rounded, MapOp::round) ||
      !match.is(match.first(rounded), MapOp::divide, 1e-20, 1e20)) {
    return match.is(shifted, MapOp::round) ? Quantizing{last.dtype, match.first(shifted), true}
                                           : Quantizing{last.dtype, shifted};
  }
  const int quotient = match.first(rounded);
  return Quantizing{last.dtype, match.first(quotient), false, match.second(quotient),
                    is_shifted ? std::optional(match.second(shifted)) : std::nullopt};
}

std::optional<Quantizing> as_final_quantizing(const ir::Formula& formula) {
  const Instruction& last = formula.instructions.back();
  if (!is_map(last, MapOp::bit_xor) || last.dtype != DType::u8) return as_quantizing(formula, last);
  const Instruction& codes = formula.instructions[last.arguments[0]];
  const Instruction& flip = formula.instructions[last.arguments[1]];
  if (!is_map(codes, MapOp::cast) || flip.kind != Instruction::Kind::literal || flip.integer != 128)
    return std::nullopt;
  auto quantizing = as_quantizing(formula, formula.instructions[codes.arguments[0]]);
  if (quantizing) quantizing->is_recoded = true;
  return quantizing;
}

}  // namespace headrace::gpu
