#include "gpu/formula_source.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"

namespace headrace::gpu {
namespace {

using ir::Instruction;
using Kind = Instruction::Kind;

std::string function_of(const Instruction& map) {
  if (map.op == ir::MapOp::cast) return text("cast<{}>", type_name(map.dtype));
  return map.op == ir::MapOp::gelu && is_half(map.dtype) ? "gelu_for_half" : to_string(map.op);
}

bool is_quantized(const ir::Step& step) {
  const auto is_int8 = [](DType dtype) { return dtype == DType::u8 || dtype == DType::i8; };
  return is_int8(step.output_dtype()) ||
         std::ranges::any_of(step.operands, is_int8, &ir::Operand::dtype);
}

/// Whether the compiler may do better for knowing a number, as a divisor, an exponent or a bound.
bool simplifies_code(double number) {
  int exponent = 0;
  const bool is_power_of_two = std::frexp(std::abs(number), &exponent) == 0.5;
  return is_power_of_two || number == 0 || !std::isfinite(number) || number == 3;  // As in a cube.
}

/// Instruction `n` becomes `vn`: one value if it is the same in every column, otherwise a vector.
class FormulaWriter {
 public:
  FormulaWriter(KernelSource& source, const ir::Step& step, const ir::Formula& formula, int width)
      : source_(source),
        step_(step),
        formula_(formula),
        width_(width),
        row_axes_(formula.shape.size() - 1),
        is_quantized_(is_quantized(step)) {
    for (const Instruction& instruction : formula.instructions) add(instruction);
  }

  /// With `leaves_saturation`, `compute` stops short of that part of a final `quantize`.
  void add_members(Struct& out, bool leaves_saturation = false) const {
    const Instruction& last = formula_.instructions.back();
    const std::string positions = source_.split("rest", std::span(formula_.shape).first(row_axes_));
    out.constant("kWidth", width_)
        .type("Result", text("Wide<{}>", type_name(leaves_saturation ? DType::f32 : last.dtype)))
        .constant("kRowWords", row_words_)
        .member(text("struct ByColumn {{\n{}  }};", by_column_.fields))
        .member(text("struct Fetched {{\n    Index row, column;\n    ByColumn by_column;\n{}  }};",
                     by_row_.fields))
        .member(text("__forceinline__ ByColumn fetch_by_column(Index column) const {{\n"
                     "    ByColumn fetched;\n{}    return fetched;\n  }}",
                     by_column_.loads))
        .member(text("static __forceinline__ ByColumn from_lane(ByColumn fetched, int lane) {{\n"
                     "{}    return fetched;\n  }}",
                     shuffles_))
        .member(text("__forceinline__ Fetched fetch_by_row(Index row, Index column) const {{\n"
                     "    Index rest = row;\n{}    Fetched fetched{{row, column}};\n{}    return "
                     "fetched;\n  }}",
                     positions, by_row_.loads))
        .member(
            "__forceinline__ Fetched fetch(Index row, Index column) const {\n"
            "    Fetched fetched = fetch_by_row(row, column);\n"
            "    fetched.by_column = fetch_by_column(column);\n    return fetched;\n  }")
        .member(text("template <class X> __forceinline__ auto compute(const Fetched& fetched, "
                     "const X& result) const {{\n"
                     "    Index rest = fetched.row, column = fetched.column;\n{}{}"
                     "    return each_lane<kWidth>([&](int i) -> Result {{ return {}; }});\n  }}",
                     positions, statements_,
                     leaves_saturation ? unsaturated(last) : lane_of(std::ssize(uniform_) - 1)));
  }

 private:
  struct Fetches {
    std::string fields;
    std::string loads;
  };

  std::string lane_of(int64_t n) const { return text("v{}{}", n, uniform_[n] ? "" : "[i]"); }

  const Dim& column_stride(const ir::Operand& operand) const {
    return operand.layout.strides[row_axes_];
  }

  bool is_uniform(const Instruction& instruction) const {
    if (instruction.kind == Kind::result) return false;
    if (instruction.operand >= 0 && !column_stride(step_.operands[instruction.operand]).is(0))
      return false;
    return std::ranges::all_of(instruction.arguments, [&](int n) { return uniform_[n]; });
  }

  void add(const Instruction& instruction) {
    const size_t n = uniform_.size();
    uniform_.push_back(is_uniform(instruction));
    statements_ += text("    const auto v{} = {};\n", n, expression(instruction, n));
  }

  std::string over_lanes(const std::string& lane) const {
    return uniform_.back() ? lane : text("each_lane<kWidth>([&](int i) {{ return {}; }})", lane);
  }

  std::string expression(const Instruction& instruction, size_t n) {
    switch (instruction.kind) {
      case Kind::result:
        if (!step_.pairs_columns()) return "result";
        return over_lanes(text("result[2 * i + {}]", instruction.integer));
      case Kind::literal: return number(instruction);
      case Kind::load: return load(step_.operands[instruction.operand], n);
      case Kind::gather: return gather(instruction, n);
      case Kind::map: break;
    }
    if (instruction.op == ir::MapOp::quantize)
      return over_lanes(
          text("op::saturated<{}>({})", type_name(instruction.dtype), unsaturated(instruction)));
    if (const auto x = encoded_by(instruction))
      return over_lanes(text("op::e4m3_bits({})", lane_of(*x)));
    const std::string arguments =
        join(instruction.arguments, ", ", [&](int k) { return lane_of(k); });
    return over_lanes(text("op::{}({})", function_of(instruction), arguments));
  }

  /// What a cast to uint8 is the float8 encoding of. That need not pass through floats, all of
  /// which hold it exactly.
  std::optional<int> encoded_by(const Instruction& cast) const {
    if (cast.op != ir::MapOp::cast || cast.dtype != DType::u8) return std::nullopt;
    const Instruction* source = &cast;
    do {
      source = &formula_.instructions[source->arguments.front()];
      if (source->kind != Kind::map || !is_float(source->dtype)) return std::nullopt;
    } while (source->op == ir::MapOp::cast);
    return source->op == ir::MapOp::to_e4m3 ? std::optional(source->arguments.front())
                                            : std::nullopt;
  }

  // Each layer of a quantized model has its own scales and zero points, and each version of any
  // model its own scalar weights. In the source, each would cost a kernel.
  std::string number(const Instruction& given) const {
    const bool varies =
        (is_quantized_ && (given.dtype == DType::f32 || given.dtype == DType::i32)) ||
        (is_float(given.dtype) && !simplifies_code(given.real));
    return varies ? source_.argument(given.dtype, given.real, given.integer)
                  : literal(given.dtype, given.real, given.integer);
  }

  std::optional<double> literal_at(int n) const {
    const Instruction& instruction = formula_.instructions[n];
    return instruction.kind == Kind::literal ? std::optional(instruction.real) : std::nullopt;
  }

  /// What a `quantize` saturates. That rounds too, so rounding here is only for a zero point's
  /// sake.
  std::string unsaturated(const Instruction& quantize) const {
    const int x = quantize.arguments[0], scale = quantize.arguments[1],
              zero_point = quantize.arguments[2];
    // Within these, the reciprocal and the remainder are normal numbers.
    constexpr double kSmallestScale = 1e-20, kLargestScale = 1e20;
    const double known_scale = literal_at(scale).value_or(0);
    std::string steps = lane_of(x);
    if (known_scale < kSmallestScale || known_scale > kLargestScale) {
      steps = text("op::divide({}, {})", steps, lane_of(scale));
    } else if (known_scale != 1) {
      steps = text("op::quotient({}, {}, {})", steps, lane_of(scale),
                   source_.argument(DType::f32, 1 / static_cast<float>(known_scale), 0));
    }
    if (literal_at(zero_point) == 0) return steps;
    return text("op::rounded_step({}) + {}", steps, lane_of(zero_point));
  }

  /// The offset of the first lane, or of lane `i`.
  std::string offset(const ir::Operand& operand, bool of_lane) const {
    std::string row = source_.offset(std::span(operand.layout.strides).first(row_axes_));
    if (column_stride(operand).is(0)) return row;
    return text("{} + {} * {}", row, of_lane ? "(column + i)" : "column",
                source_.size(column_stride(operand)));
  }

  std::string pointer(const ir::Operand& operand) const {
    return source_.pointer(memory_of(operand), "const " + type_name(operand.dtype()));
  }

  std::string address_value(const ir::Operand& operand, const std::string& offset) const {
    return text("({} + i64({}))", source_.integer(operand.layout.offset), offset);
  }

  /// Reads all lanes, from `address` on.
  std::string read_vector(const ir::Operand& operand, const std::string& address) const {
    ir::Layout layout = operand.layout;
    std::swap(layout.shape[row_axes_], layout.shape.back());
    std::swap(layout.strides[row_axes_], layout.strides.back());
    if (is_vectorisable(layout, width_)) return text("load<kWidth>({})", address);
    return text("load_strided<kWidth>({}, {})", address, source_.size(column_stride(operand)));
  }

  std::string load(const ir::Operand& operand, size_t n) {
    if (operand.buffer == ir::Operand::kAddresses)
      return over_lanes(address_value(operand, offset(operand, true)));
    const std::string address = text("{} + ({})", pointer(operand), offset(operand, false));
    const auto is_zero = [](const Dim& stride) { return stride.is(0); };
    const bool is_by_column =
        std::ranges::all_of(std::span(operand.layout.strides).first(row_axes_), is_zero);
    const int count = uniform_[n] ? 1 : width_;
    Fetches& fetches = is_by_column ? by_column_ : by_row_;
    fetches.fields += text("    Packed<{}, {}> v{};\n", type_name(operand.dtype()), count, n);
    fetches.loads +=
        text("    fetched.v{} = {};\n", n,
             uniform_[n] ? text("load<1>({})", address) : read_vector(operand, address));
    if (is_by_column) {
      shuffles_ += text("    fetched.v{0} = shuffle(fetched.v{0}, lane);\n", n);
    } else {
      row_words_ += ceil_div(count * static_cast<int64_t>(size_of(operand.dtype())), 4);
    }
    return text("fetched.{}v{}{}", is_by_column ? "by_column." : "", n, uniform_[n] ? "[0]" : "");
  }

  // Where the indices are the same in every column, as in an embedding, whole vectors are read.
  std::string gather(const Instruction& instruction, size_t n) {
    const ir::Operand& data = step_.operands[instruction.operand];
    const bool of_addresses = data.buffer == ir::Operand::kAddresses;
    const bool whole =
        !uniform_[n] && !of_addresses &&
        std::ranges::all_of(instruction.arguments, [&](int k) { return uniform_[k]; });
    std::string at = offset(data, !whole);
    size_t axis = formula_.shape.size();
    for (const int index : instruction.arguments) {
      const std::string site = source_.index_site({instruction.origin, data.layout.shape[axis]});
      at += text(" + checked_index({}, {}, valid) * {}", lane_of(index), site,
                 source_.size(data.layout.strides[axis++]));
    }
    const std::string type = type_name(data.dtype());
    std::string read;
    if (of_addresses) {
      read = address_value(data, "at");
    } else if (whole) {
      read = text("valid ? {} : Packed<{}, kWidth>{{}}", read_vector(data, pointer(data) + " + at"),
                  type);
    } else {
      read = text("widen(valid ? {}[at] : {}{{}})", pointer(data), type);
    }
    const std::string call =
        text("[&] {{ bool valid = true; const Index at = {}; return {}; }}()", at, read);
    return whole ? call : over_lanes(call);
  }

  KernelSource& source_;
  const ir::Step& step_;
  const ir::Formula& formula_;
  int width_;
  size_t row_axes_;
  bool is_quantized_;
  std::vector<bool> uniform_;
  Fetches by_row_, by_column_;
  int64_t row_words_ = 0;
  std::string shuffles_;
  std::string statements_;
};

/// Adds `output_row(row)`, the offset of a row. Evenly spaced rows need no division.
Struct& with_output_rows(Struct& epilogue, const ir::Layout& layout) {
  const size_t row_axes = layout.shape.size() - 1;
  const auto row_shape = std::span(layout.shape).first(row_axes);
  if (const std::optional<Dim> stride = row_stride(layout))
    return epilogue.offset("output_row", Shape{product(row_shape)}, Shape{*stride});
  return epilogue.offset("output_row", row_shape, std::span(layout.strides).first(row_axes));
}

}  // namespace

int full_width(DType dtype) { return std::min(8, static_cast<int>(16 / size_of(dtype))); }

int width_dividing(const Dim& columns, int limit) {
  while (!divides(limit, columns)) limit /= 2;
  return limit;
}

Dim row_count(const ir::Formula& formula) {
  return product(std::span(formula.shape).first(formula.shape.size() - 1));
}

std::string define_formula(KernelSource& source, std::string name, const ir::Step& step,
                           const ir::Formula& formula, int width) {
  Struct result(source, std::move(name));
  FormulaWriter(source, step, formula, width).add_members(result);
  return result.define();
}

std::string define_prologue(KernelSource& source, const ir::Step& step, int width) {
  return define_formula(source, "Prologue", step, step.prologue, width);
}

std::string define_epilogue(KernelSource& source, const ir::Step& step, int width,
                            const std::string& name) {
  if (step.pairs_columns()) width /= 2;
  Struct epilogue(source, name);
  const Instruction& last = step.epilogue.instructions.back();
  const bool packs_words =
      width % 4 == 0 && last.kind == Kind::map && last.op == ir::MapOp::quantize;
  FormulaWriter(source, step, step.epilogue, width).add_members(epilogue, packs_words);
  std::string value = "compute(fetched, result)";
  if (packs_words) {
    value = text("bit_cast<Packed<{0}, kWidth>>(op::saturated_words<{0}>({1}))",
                 type_name(last.dtype), value);
  }
  const std::string output = source.pointer(output_memory(step), type_name(step.output_dtype()));
  const ir::Layout& layout = step.outputs.front().layout;
  expect(layout.shape.back().is(0) || is_vectorisable(layout, width), "an output of whole vectors");
  const std::string instance =
      with_output_rows(epilogue, layout)
          .member(text("template <class X> __forceinline__ void write(const Fetched& fetched, "
                       "const X& result) "
                       "const {{\n"
                       "    store({} + (output_row(fetched.row) + fetched.column), {});\n  }}",
                       output, value))
          .define();
  return step.pairs_columns() ? text("ColumnPairs<{}>{{{}}}", name, instance) : instance;
}

}  // namespace headrace::gpu
