#include "ir/primitive.h"

#include <array>
#include <string_view>

#include "base/overloaded.h"
#include "ir/attention.h"

namespace headrace::ir {
namespace {

constexpr auto kMapNames = std::to_array<std::string_view>(
    {"cast",      "negate",     "abs",         "sign",    "bit_not", "floor",      "ceil",
     "round",     "sqrt",       "exp",         "expm1",   "log",     "log1p",      "sin",
     "cos",       "tan",        "asin",        "acos",    "atan",    "sinh",       "cosh",
     "tanh",      "asinh",      "acosh",       "atanh",   "erf",     "sigmoid",    "gelu",
     "gelu_tanh", "to_e4m3",    "from_e4m3",   "is_nan",  "add",     "subtract",   "multiply",
     "divide",    "remainder",  "power",       "minimum", "maximum", "bit_and",    "bit_or",
     "bit_xor",   "shift_left", "shift_right", "equal",   "less",    "less_equal", "select",
     "quantize"});
static_assert(kMapNames.size() == static_cast<size_t>(MapOp::quantize) + 1);

constexpr auto kPrimitiveNames = std::to_array<std::string_view>(
    {"input",      "constant",  "sizes",           "iota",           "map",       "gather",
     "reshape",    "permute",   "slice",           "broadcast",      "concat",    "reduce",
     "arg_reduce", "scan",      "normalize",       "argsort",        "compact",   "scatter",
     "append",     "matmul",    "block_matmul",    "grouped_matmul", "conv",      "pool",
     "resample",   "sample",    "region_pool",     "fourier",        "distances", "eliminate",
     "attention",  "recurrent", "linear_attention"});
static_assert(kPrimitiveNames.size() == std::variant_size_v<Primitive>);

constexpr auto kNormNames =
    std::to_array<std::string_view>({"softmax", "log_softmax", "layer_norm", "rms_norm"});

}  // namespace

int arity(MapOp op) {
  if (op >= MapOp::select) return 3;
  return op < MapOp::add ? 1 : 2;
}

bool needs_floats(MapOp op) { return op >= MapOp::floor && op <= MapOp::is_nan; }

bool gives_boolean(MapOp op) {
  return op == MapOp::is_nan || (op >= MapOp::equal && op <= MapOp::less_equal);
}

MapOp as_map(ReduceOp op) {
  constexpr std::array kOps{MapOp::add, MapOp::multiply, MapOp::minimum, MapOp::maximum};
  return kOps.at(static_cast<size_t>(op));
}

Key key_of_primitive(const Primitive& primitive) {
  const Overloaded attributes{
      [](const Input& p) { return key_of(p.index); },
      [](const Constant& p) { return p.identity; },
      [](const Sizes& p) { return key_of(p.values); },
      [](const Map& p) { return key_of(p.op); },
      [](const Permute& p) { return key_of(p.order); },
      [](const Slice& p) { return key_of(p.axis, p.start, p.step); },
      [](const Concat& p) { return key_of(p.axis); },
      [](const Reduce& p) { return key_of(p.op, p.axis); },
      [](const ArgReduce& p) { return key_of(p.op, p.axis, p.takes_last); },
      [](const Scan& p) { return key_of(p.op, p.axis); },
      [](const Normalize& p) { return key_of(p.kind, p.epsilon); },
      [](const ArgSort& p) { return key_of(p.descending); },
      [](const Scatter& p) { return p.combine ? key_of(*p.combine) : Key{}; },
      [](const BlockMatMul& p) { return p.key(); },
      [](const GroupedMatMul& p) { return p.format ? p.format->key() : Key{}; },
      [](const Conv& p) { return key_of(p.window, p.groups); },
      [](const Pool& p) { return key_of(p.op, p.window); },
      [](const Resample& p) { return key_of(p.axis); },
      [](const Sample& p) { return key_of(p.filter, p.padding, p.skips_zero_weights); },
      [](const RegionPool& p) { return key_of(p.method); },
      [](const Fourier& p) { return key_of(p.inverse); },
      [](const Eliminate& p) { return key_of(p.inverts); },
      [](const Attention& p) { return key_of_attention(p); },
      [](const Recurrent& p) { return key_of(p.cell, p.activations, p.clip, p.backward); },
      [](const LinearAttention& p) { return key_of(p.keeps_states); },
      []<class P>(const P&) {
        static_assert(std::is_empty_v<P>, "a primitive's attributes belong in its key");
        return Key{};
      },
  };
  return key_of(primitive.index(), std::visit(attributes, primitive));
}

bool has_constant_attributes(const Primitive& primitive) {
  const Overloaded constant{
      [](const Sizes& p) { return is_constant(p.values); },
      [](const Slice& p) { return p.start.is_constant(); },
      [](const Conv& p) { return is_constant(p.window.pads); },
      [](const Pool& p) { return is_constant(p.window.pads); },
      [](const Attention& p) {
        return (!p.causal || p.causal->offset.is_constant()) &&
               p.longest_sequence.value_or(0).is_constant();
      },
      [](const auto&) { return true; },
  };
  return std::visit(constant, primitive);
}

std::string to_string(MapOp op) { return std::string(kMapNames.at(static_cast<size_t>(op))); }

std::string to_string(const Primitive& primitive) {
  const Overloaded name{
      [](const Map& p) { return to_string(p.op); },
      [](const Reduce& p) { return "reduce_" + to_string(as_map(p.op)); },
      [](const Normalize& p) { return std::string(kNormNames.at(static_cast<size_t>(p.kind))); },
      [&](const auto&) { return std::string(kPrimitiveNames.at(primitive.index())); },
  };
  return std::visit(name, primitive);
}

}  // namespace headrace::ir
