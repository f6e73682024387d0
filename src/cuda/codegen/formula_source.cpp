#include "cuda/codegen/formula_source.h"

#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "gpu/formula_writer.h"

namespace headrace::cuda {
namespace {

using ir::Instruction;
using Kind = Instruction::Kind;

constexpr const char* kColumnOfLane = "(column + i)";

std::string function_of(const Instruction& map) {
  if (map.op == ir::MapOp::cast) return text("cast<{}>", type_name(map.dtype));
  return map.op == ir::MapOp::gelu && is_half(map.dtype) ? "gelu_for_half" : to_string(map.op);
}

/// Instruction `n` becomes `vn`: one value if it is the same in every column, otherwise a vector.
class StructWriter : FormulaWriter {
 public:
  StructWriter(KernelSource& source, const ir::Step& step, const ir::Formula& formula, int width)
      : FormulaWriter(source, step, formula, width), source_(source) {
    for (size_t n = 0; n < formula.instructions.size(); ++n)
      statements_ += text("    const auto v{} = {};\n", n, expression(formula.instructions[n], n));
  }

  /// With `leaves_saturation`, `compute` stops short of that part of a final `quantize`.
  void add_members(Struct& out, bool leaves_saturation = false) const {
    const Instruction& last = formula().instructions.back();
    const std::string positions = split_row("rest");
    out.constant("kWidth", width())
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
                     leaves_saturation ? unsaturated(last)
                                       : lane_of(std::ssize(formula().instructions) - 1)));
  }

 private:
  struct Fetches {
    std::string fields;
    std::string loads;
  };

  std::string lane_of(int64_t n) const { return text("v{}{}", n, is_uniform(n) ? "" : "[i]"); }

  std::string over_lanes(size_t n, const std::string& lane) const {
    return is_uniform(n) ? lane : text("each_lane<kWidth>([&](int i) {{ return {}; }})", lane);
  }

  std::string expression(const Instruction& instruction, size_t n) {
    switch (instruction.kind) {
      case Kind::result:
        if (!step().pairs_columns()) return "result";
        return over_lanes(n, text("result[2 * i + {}]", instruction.integer));
      case Kind::literal: return number(instruction);
      case Kind::load: return load(step().operands[instruction.operand], n);
      case Kind::gather: return gather(instruction, n);
      case Kind::map: break;
    }
    if (instruction.op == ir::MapOp::quantize)
      return over_lanes(
          n, text("op::saturated<{}>({})", type_name(instruction.dtype), unsaturated(instruction)));
    if (const auto x = encoded_by(instruction))
      return over_lanes(n, text("op::e4m3_bits({})", lane_of(*x)));
    const std::string arguments =
        join(instruction.arguments, ", ", [&](int k) { return lane_of(k); });
    return over_lanes(n, text("op::{}({})", function_of(instruction), arguments));
  }

  /// What a cast to uint8 is the float8 encoding of. That need not pass through floats, all of
  /// which hold it exactly.
  std::optional<int> encoded_by(const Instruction& cast) const {
    if (cast.op != ir::MapOp::cast || cast.dtype != DType::u8) return std::nullopt;
    const Instruction* source = &cast;
    do {
      source = &formula().instructions[source->arguments.front()];
      if (source->kind != Kind::map || !is_float(source->dtype)) return std::nullopt;
    } while (source->op == ir::MapOp::cast);
    return source->op == ir::MapOp::to_e4m3 ? std::optional(source->arguments.front())
                                            : std::nullopt;
  }

  std::optional<double> literal_at(int n) const {
    const Instruction& instruction = formula().instructions[n];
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

  std::string pointer(const ir::Operand& operand) const {
    return source_.pointer(memory_of(operand), "const " + type_name(operand.dtype()));
  }

  /// Reads all lanes, from `address` on.
  std::string read_vector(const ir::Operand& operand, const std::string& address) const {
    if (has_vectors(operand)) return text("load<kWidth>({})", address);
    return text("load_strided<kWidth>({}, {})", address, source_.size(column_stride(operand)));
  }

  std::string load(const ir::Operand& operand, size_t n) {
    if (operand.buffer == ir::Operand::kAddresses)
      return over_lanes(n, address_value(operand, offset(operand, kColumnOfLane)));
    const std::string address = text("{} + ({})", pointer(operand), offset(operand));
    const int count = is_uniform(n) ? 1 : width();
    Fetches& fetches = is_by_column(operand) ? by_column_ : by_row_;
    fetches.fields += text("    Packed<{}, {}> v{};\n", type_name(operand.dtype()), count, n);
    fetches.loads +=
        text("    fetched.v{} = {};\n", n,
             is_uniform(n) ? text("load<1>({})", address) : read_vector(operand, address));
    if (is_by_column(operand)) {
      shuffles_ += text("    fetched.v{0} = shuffle(fetched.v{0}, lane);\n", n);
    } else {
      row_words_ += ceil_div(count * static_cast<int64_t>(size_of(operand.dtype())), 4);
    }
    return text("fetched.{}v{}{}", is_by_column(operand) ? "by_column." : "", n,
                is_uniform(n) ? "[0]" : "");
  }

  // Where the indices are the same in every column, as in an embedding, whole vectors are read.
  std::string gather(const Instruction& instruction, size_t n) {
    const ir::Operand& data = step().operands[instruction.operand];
    const bool of_addresses = data.buffer == ir::Operand::kAddresses;
    const bool whole = gathers_rows(n);
    const std::string at = gathered_offset(
        instruction, whole ? "column" : kColumnOfLane, [&](int index, IndexSite site) {
          return text("checked_index({}, {}, valid)", lane_of(index),
                      source_.index_site(std::move(site)));
        });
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
    return whole ? call : over_lanes(n, call);
  }

  KernelSource& source_;
  Fetches by_row_, by_column_;
  int64_t row_words_ = 0;
  std::string shuffles_;
  std::string statements_;
};

}  // namespace

std::string define_formula(KernelSource& source, std::string name, const ir::Step& step,
                           const ir::Formula& formula, int width) {
  Struct result(source, std::move(name));
  StructWriter(source, step, formula, width).add_members(result);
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
  StructWriter(source, step, step.epilogue, width).add_members(epilogue, packs_words);
  std::string value = "compute(fetched, result)";
  if (packs_words) {
    value = text("bit_cast<Packed<{0}, kWidth>>(op::saturated_words<{0}>({1}))",
                 type_name(last.dtype), value);
  }
  const std::string output = source.pointer(output_memory(step), type_name(step.output_dtype()));
  const ir::Layout& layout = step.outputs.front().layout;
  expect(layout.shape.back().is(0) || is_vectorisable(layout, width), "an output of whole vectors");
  const ir::Layout rows = rows_of(layout);
  const std::string instance =
      epilogue.offset("output_row", rows.shape, rows.strides)
          .member(text("template <class X> __forceinline__ void write(const Fetched& fetched, "
                       "const X& result) "
                       "const {{\n"
                       "    store({} + (output_row(fetched.row) + fetched.column), {});\n  }}",
                       output, value))
          .define();
  return step.pairs_columns() ? text("ColumnPairs<{}>{{{}}}", name, instance) : instance;
}

}  // namespace headrace::cuda
