#include "vulkan/codegen/formulas.h"

#include <string>
#include <utility>

#include "base/dtype.h"
#include "gpu/formula_writer.h"

namespace headrace::vulkan {
namespace {

using ir::Instruction;
using Kind = Instruction::Kind;

constexpr const char* kColumnOfLane = "(column + i)";

/// As `convert` in base/elements.h.
std::string converted(const std::string& x, DType from, DType to) {
  const std::string type = computed_type(to);
  if (to == DType::boolean) return text("u32({} != 0)", x);
  if (is_half(to)) return text("rounded_to_{}(f32({}))", gpu::type_name(to), x);
  if (is_float(to) && size_of(from) >= size_of(to)) return text("opaque({}({}))", type, x);
  if (to == DType::f64 && is_float(from)) return text("widened({})", x);
  if (is_float(to)) return text("{}({})", type, x);
  if (is_float(from) && to == DType::u64) return text("truncated_unsigned({})", x);
  return wrapped(to, text("{}({}({}))", type, is_float(from) ? "truncated" : "i64", x));
}

/// Instruction `n` becomes `vn`: one value if it is the same in every lane, otherwise an array.
class FunctionWriter : gpu::FormulaWriter {
 public:
  FunctionWriter(Shader& shader, const ir::Step& step, const ir::Formula& formula, int width)
      : FormulaWriter(shader, step, formula, width), shader_(shader) {}

  void define(std::string_view name, std::string_view further_parameters = "") {
    std::string body = split_row("row");
    for (size_t n = 0; n < formula().instructions.size(); ++n) body += statements(n);
    const size_t last = formula().instructions.size() - 1;
    shader_.add(
        text("{0}[{1}] {2}(Index row, Index column{3}) {{\n{4}"
             "    {0} values[{1}];\n    EACH(i, {1}) values[i] = {5};\n    return values;\n}}\n",
             type_of(last), width(), name, further_parameters, body, lane_of(last)));
  }

 private:
  std::string type_of(size_t n) const { return computed_type(formula().instructions[n].dtype); }
  std::string lane_of(size_t n) const { return text("v{}{}", n, is_uniform(n) ? "" : "[i]"); }

  /// Declares `vn`, and runs `code` for each of its lanes.
  std::string over_lanes(size_t n, const std::string& code) const {
    if (is_uniform(n))
      return text("    {} v{};\n    {{ const int i = 0; {} }}\n", type_of(n), n, code);
    return text("    {0} v{1}[{2}];\n    EACH(i, {2}) {{ {3} }}\n", type_of(n), n, width(), code);
  }

  std::string each_lane_is(size_t n, const std::string& value) const {
    return over_lanes(n, text("{} = {};", lane_of(n), value));
  }

  std::string statements(size_t n) {
    const Instruction& instruction = formula().instructions[n];
    switch (instruction.kind) {
      case Kind::result:
        return each_lane_is(
            n, wrapped(instruction.dtype, step().pairs_columns()
                                              ? text("result[2 * i + {}]", instruction.integer)
                                              : "result[i]"));
      case Kind::literal: return each_lane_is(n, number(instruction));
      case Kind::load: return load(step().operands[instruction.operand], n);
      case Kind::gather: return gather(instruction, n);
      case Kind::map: break;
    }
    return each_lane_is(n, operation(instruction));
  }

  std::string operation(const Instruction& map) const {
    const std::string arguments = join(map.arguments, ", ", [&](int k) { return lane_of(k); });
    if (map.op == ir::MapOp::cast)
      return converted(arguments, formula().instructions[map.arguments[0]].dtype, map.dtype);
    if (map.op == ir::MapOp::quantize) {
      return text("{}(op_quantize({}, {}))", computed_type(map.dtype), arguments,
                  map.dtype == DType::i8 ? "-128.0" : "0.0");
    }
    return wrapped(map.dtype, text("op_{}({})", map.op, arguments));
  }

  std::string element(const ir::Operand& operand, const std::string& at) const {
    if (operand.buffer == ir::Operand::kAddresses) return address_value(operand, at);
    return shader_.load(shader_.pointer(gpu::memory_of(operand)), at, operand.dtype(), 1) + "[0]";
  }

  std::string vector(const ir::Operand& operand, const std::string& at) const {
    return shader_.load(shader_.pointer(gpu::memory_of(operand)), at, operand.dtype(), width());
  }

  std::string load(const ir::Operand& operand, size_t n) const {
    if (is_uniform(n) || operand.buffer == ir::Operand::kAddresses || !has_vectors(operand))
      return each_lane_is(n, element(operand, offset(operand, kColumnOfLane)));
    return text("    const {} v{}[{}] = {};\n", type_of(n), n, width(),
                vector(operand, offset(operand)));
  }

  std::string gather(const Instruction& instruction, size_t n) const {
    const ir::Operand& data = step().operands[instruction.operand];
    const bool reads_vector = gathers_rows(n) && has_vectors(data);
    const auto checked = [&](int index, gpu::IndexSite site) {
      const std::string extent = shader_.integer(site.extent);
      const std::string status = shader_.pointer({.kind = MemoryRef::Kind::status});
      return text("checked_index({}, {}, {}, {}, valid)", lane_of(index), extent, status,
                  shader_.site_number(std::move(site)));
    };
    const std::string find =
        text("bool valid = true; const Index at = {};",
             gathered_offset(instruction, reads_vector ? "column" : kColumnOfLane, checked));
    const std::string zero = type_of(n) + "(0)";
    if (!reads_vector)
      return over_lanes(
          n, text("{} {} = valid ? {} : {};", find, lane_of(n), element(data, "at"), zero));
    return each_lane_is(n, zero) +
           text("    {{ {} if (valid) v{} = {}; }}\n", find, n, vector(data, "at"));
  }

  Shader& shader_;
};

}  // namespace

void define_formula(Shader& shader, std::string_view name, const ir::Step& step,
                    const ir::Formula& formula, int width) {
  FunctionWriter(shader, step, formula, width).define(name);
}

void define_store(Shader& shader, std::string_view name, const ir::Step& step, size_t output,
                  int width) {
  const ir::Layout& layout = step.outputs[output].layout;
  const DType dtype = step.outputs[output].value.dtype();
  int piece = width;
  while (!gpu::is_vectorisable(layout, piece)) piece /= 2;
  const ir::Layout rows = gpu::rows_of(layout);
  const std::string positions = shader.split("row", rows.shape);
  const std::string at = text("{} + column + part * {}", shader.offset(rows.strides), piece);
  const std::string store =
      shader.store(shader.pointer(gpu::output_memory(step, output)), at, dtype, piece, "piece");
  shader.add(
      text("void {0}(Index row, Index column, {1} values[{2}]) {{\n{3}"
           "    EACH(part, {2} / {4}) {{\n"
           "      {1} piece[{4}];\n"
           "      EACH(i, {4}) piece[i] = values[part * {4} + i];\n"
           "      {5};\n    }}\n}}\n",
           name, computed_type(dtype), width, positions, piece, store));
}

void define_epilogue(Shader& shader, const ir::Step& step, int width) {
  const int results_each = gpu::least_width(step);
  const std::string result = text(", {} result[{}]", computed_type(step.core.dtype()), width);
  FunctionWriter(shader, step, step.epilogue, width / results_each).define("epilogue", result);
  define_store(shader, "store_output", step, 0, width / results_each);
  shader.constant("WIDTH", width)
      .constant("OUTPUT_WIDTH", width / results_each)
      .type("Output", step.output_dtype())
      .macro("write_result(row, column, result)",
             "store_output(row, column, epilogue(row, column, result))");
}

}  // namespace headrace::vulkan
