#include "gpu/formula_source.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/memory.h"
#include "gpu/quantizing.h"

namespace headrace::gpu {
namespace {

using ir::Instruction;
using Kind = Instruction::Kind;

std::string function_of(const Instruction& map) {
  if (map.op == ir::MapOp::cast) return text("cast<{}>", type_name(map.dtype));
  return map.op == ir::MapOp::gelu && is_half(map.dtype) ? "gelu_for_half" : to_string(map.op);
}

bool is_quantized(const ir::Step& step) {
  const auto is_byte = [](DType dtype) { return dtype == DType::u8 || dtype == DType::i8; };
  return is_byte(step.output_dtype()) ||
         std::ranges::any_of(step.operands, is_byte, &ir::Operand::dtype);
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

  /// With `quantizing`, `compute` stops short of the conversion to bytes.
  void add_members(Struct& out, const std::optional<Quantizing>& quantizing = std::nullopt) const {
    const std::string positions = source_.split("rest", std::span(formula_.shape).first(row_axes_));
    out.constant("kWidth", width_)
        .type("Result",
              text("Wide<{}>",
                   type_name(quantizing ? DType::f32 : formula_.instructions.back().dtype)))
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
                     quantizing ? steps_of(*quantizing) : lane_of(std::ssize(uniform_) - 1)));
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
      case Kind::result: return "result";
      case Kind::literal: return number(instruction);
      case Kind::load: return load(step_.operands[instruction.operand], n);
      case Kind::gather: return gather(instruction, n);
      case Kind::map: break;
    }
    if (const auto quantizing = as_quantizing(formula_, instruction))
      return over_lanes(text("op::saturated<{}, {}>({})", type_name(quantizing->dtype),
                             quantizing->rounds, steps_of(*quantizing)));
    const std::string arguments =
        join(instruction.arguments, ", ", [&](int k) { return lane_of(k); });
    return over_lanes(text("op::{}({})", function_of(instruction), arguments));
  }

  // Each layer of a quantized model has its own scales and zero points, and each version of any
  // model its own learnt numbers. In the source, each would cost a kernel that stays loaded.
  std::string number(const Instruction& given) const {
    const bool varies =
        (is_quantized_ && (given.dtype == DType::f32 || given.dtype == DType::i32)) ||
        (is_float(given.dtype) && !simplifies_code(given.real));
    return varies ? source_.argument(given.dtype, given.real, given.integer)
                  : literal(given.dtype, given.real, given.integer);
  }

  // The instructions that this stands for are written too, and the compiler drops them.
  std::string steps_of(const Quantizing& parts) const {
    std::string steps = lane_of(parts.value);
    if (parts.scale) {
      const float reciprocal = 1 / static_cast<float>(formula_.instructions[*parts.scale].real);
      steps = text("op::steps_of({}, {}, {})", steps, lane_of(*parts.scale),
                   source_.argument(DType::f32, reciprocal, 0));
    }
    if (parts.zero_point) steps += " + " + lane_of(*parts.zero_point);
    return steps;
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

}  // namespace

int full_width(DType dtype) { return std::min(8, static_cast<int>(16 / size_of(dtype))); }

int width_dividing(const Dim& columns, int limit) {
  while (!divides(limit, columns)) limit /= 2;
  return limit;
}

Dim row_count(const ir::Formula& formula) {
  return product(std::span(formula.shape).first(formula.shape.size() - 1));
}

std::string define_prologue(KernelSource& source, const ir::Step& step, int width) {
  Struct prologue(source, "Prologue");
  FormulaWriter(source, step, step.prologue, width).add_members(prologue);
  return prologue.define();
}

std::string define_epilogue(KernelSource& source, const ir::Step& step, int width) {
  Struct epilogue(source, "Epilogue");
  const auto quantizing = width % 4 == 0 ? as_final_quantizing(step.epilogue) : std::nullopt;
  FormulaWriter(source, step, step.epilogue, width).add_members(epilogue, quantizing);
  std::string value = "compute(fetched, result)";
  if (quantizing) {
    value = text("bit_cast<Packed<{}, kWidth>>(op::saturated_words<{}, {}, {:#x}>({}))",
                 type_name(step.output_dtype()), type_name(quantizing->dtype), quantizing->rounds,
                 quantizing->is_recoded ? 0x80808080 : 0, value);
  }
  const std::string output = source.pointer(output_memory(step), type_name(step.output_dtype()));
  return epilogue
      .member(text(
          "template <class X> __forceinline__ void write(const Fetched& fetched, const X& result) "
          "const {{\n"
          "    store({} + (fetched.row * {} + fetched.column), {});\n  }}",
          output, source.size(step.epilogue.shape.back()), value))
      .define();
}

}  // namespace headrace::gpu
