#include "vulkan/codegen/shader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/dtype.h"

namespace headrace::vulkan {
namespace {

using gpu::type_name;

constexpr int kWordBytes = 4;

int bytes_of(DType dtype, int count) { return static_cast<int>(size_of(dtype)) * count; }

std::string address_of(const std::string& pointer, const std::string& at, DType dtype) {
  return text("advanced({}, {}, {})", pointer, at, size_of(dtype));
}

}  // namespace

std::string computed_type(DType dtype) {
  if (is_float(dtype)) return type_name(accumulation_type(dtype));
  if (size_of(dtype) >= kWordBytes) return type_name(dtype);
  return is_unsigned(dtype) || dtype == DType::boolean ? "u32" : "i32";
}

std::string wrapped(DType dtype, const std::string& value) {
  if (is_float(dtype) || size_of(dtype) >= kWordBytes) return value;
  return text("wrapped_to_{}({})", type_name(dtype), value);
}

bool uses_float64(const ir::Step& step) {
  const auto in_formula = [](const ir::Formula& formula) {
    return std::ranges::count(formula.instructions, DType::f64, &ir::Instruction::dtype) > 0;
  };
  return step.core.dtype() == DType::f64 || in_formula(step.prologue) ||
         in_formula(step.epilogue) ||
         std::ranges::count(step.operands, DType::f64, &ir::Operand::dtype) > 0;
}

int subgroup_size(const Features& features) {
  return features.subgroup_arithmetic ? std::max(features.subgroup_size, 1) : 1;
}

int piece_of(const ir::Layout& lines, DType dtype) {
  int width = chunk_elements(dtype);
  while (!gpu::is_vectorisable(lines, width)) width /= 2;
  return width;
}

std::string words_of(DType dtype, std::string_view array, int first, int count) {
  const int bytes = bytes_of(dtype, 1), in_word = std::max(kWordBytes / bytes, 1);
  const std::string packed = is_float(dtype) ? type_name(dtype) : text("u{}", 8 * bytes);
  const auto element = [&](int i) -> std::string {
    if (i >= count) return "0";
    std::string value = text("{}[{}]", array, first + i);
    if (is_float(dtype)) return value;
    return text("{}({})", bytes > kWordBytes ? "u64" : "u32",
                dtype == DType::boolean ? wrapped(dtype, value) : value);
  };
  std::vector<std::string> words;
  for (int i = 0; i < count; i += in_word) {
    std::vector<std::string> elements(in_word);
    for (int k = 0; k < in_word; ++k) elements[k] = element(i + k);
    words.push_back(text("{}_words({})", packed, join(elements)));
  }
  for (int byte = std::max(bytes * count, kWordBytes); byte < kChunkBytes; byte += kWordBytes)
    words.emplace_back("0");
  return text("uvec4({})", join(words));
}

Shader::Shader(const ir::Step& step, const Features& features, bool wide_index)
    : Source(wide_index), features_(features), uses_float64_(uses_float64(step)) {}

std::string Shader::from_bits(DType dtype, const std::string& bits) const {
  if (dtype == DType::f64) return text("uint64BitsToDouble(u64({}))", bits);
  if (is_float(dtype)) return text("uintBitsToFloat(u32({}))", bits);
  return text("{}({})", computed_type(dtype), bits);
}

Shader& Shader::macro(std::string_view name, std::string_view text) {
  add(headrace::text("#define {} {}\n", name, text));
  return *this;
}

Shader& Shader::constant(std::string_view name, int64_t value) {
  return macro(name, value < 0 ? text("({})", value) : text("{}", value));
}

Shader& Shader::real(std::string_view name, double value, DType dtype) {
  return macro(name, number(dtype, value, 0));
}

Shader& Shader::address(std::string_view name, const MemoryRef& place) {
  return macro(name, pointer(place));
}

Shader& Shader::reduction(ir::ReduceOp op, DType dtype) {
  return type("Sum", dtype)
      .macro("IDENTITY", from_bits(dtype, text("{:#x}UL", gpu::bits_of_identity(op, dtype))))
      .macro("combine", text("op_{}", as_map(op)));
}

Shader& Shader::teams(int threads, bool across) {
  return constant("TEAM", threads).flag("ACROSS", across);
}

Shader& Shader::chunks(DType dtype) {
  return constant("CHUNK", chunk_elements(dtype)).constant("ELEMENT_BYTES", bytes_of(dtype, 1));
}

Shader& Shader::fragments(const MatrixShape& shape) {
  uses_fragments_ = true;
  return constant("M", shape.m).constant("N", shape.n).constant("K", shape.k);
}

Shader& Shader::coherent() {
  is_coherent_ = true;
  return *this;
}

std::string Shader::load(const std::string& pointer, const std::string& at, DType dtype,
                         int width) {
  const std::string name = text("load_{}x{}", type_name(dtype), width);
  if (accessors_.insert(name).second) {
    const int each = std::min(width, chunk_elements(dtype)), bytes = bytes_of(dtype, each);
    add(
        text("{0}[{1}] {2}(Address from) {{\n"
             "  {0} x[{1}];\n"
             "  EACH(part, {3}) {{\n"
             "    const uvec4 words = load{4}(from + part * {4});\n"
             "    EACH(i, {5}) x[part * {5} + i] = {6}_in(words, i);\n"
             "  }}\n  return x;\n}}\n",
             computed_type(dtype), width, name, width / each, bytes, each, type_name(dtype)));
  }
  return text("{}({})", name, address_of(pointer, at, dtype));
}

std::string Shader::store(const std::string& pointer, const std::string& at, DType dtype, int width,
                          const std::string& array) {
  const std::string name = text("store_{}x{}", type_name(dtype), width);
  if (accessors_.insert(name).second) {
    const int each = std::min(width, chunk_elements(dtype));
    std::string stores;
    for (int first = 0; first < width; first += each) {
      stores += text("  store{}(to + {}, {});\n", bytes_of(dtype, each), bytes_of(dtype, first),
                     words_of(dtype, "x", first, each));
    }
    add(text("void {}(Address to, {} x[{}]) {{\n{}}}\n", name, computed_type(dtype), width,
             stores));
  }
  return text("{}({}, {})", name, address_of(pointer, at, dtype), array);
}

Shader& Shader::reader(std::string_view name, const MemoryRef& place, DType dtype) {
  const std::string array = load(pointer(place), "at", dtype, 1);
  add(text("{} {}(Index at) {{ return {}[0]; }}\n", computed_type(dtype), name, array));
  return *this;
}

Shader& Shader::reader(std::string_view name, const ir::Operand& operand) {
  return reader(name, gpu::memory_of(operand), operand.dtype());
}

Shader& Shader::writer(std::string_view name, const MemoryRef& place, DType dtype) {
  const std::string type = computed_type(dtype);
  const std::string statement = store(pointer(place), "at", dtype, 1, type + "[](x)");
  add(text("void {}(Index at, {} x) {{ {}; }}\n", name, type, statement));
  return *this;
}

Shader& Shader::vector_reader(std::string_view name, const MemoryRef& place, DType dtype,
                              int width) {
  const std::string array = load(pointer(place), "at", dtype, width);
  add(text("{}[{}] {}(Index at) {{ return {}; }}\n", computed_type(dtype), width, name, array));
  return *this;
}

Shader& Shader::vector_writer(std::string_view name, const MemoryRef& place, DType dtype,
                              int width) {
  const std::string statement = store(pointer(place), "at", dtype, width, "x");
  add(text("void {}(Index at, {} x[{}]) {{ {}; }}\n", name, computed_type(dtype), width,
           statement));
  return *this;
}

Shader& Shader::offset_function(std::string_view name, std::span<const Dim> shape,
                                std::span<const Dim> strides) {
  const std::string positions = split("index", shape);
  add(text("Index {}(Index index) {{\n{}    return {};\n}}\n", name, positions, offset(strides)));
  return *this;
}

Shader& Shader::line_function(std::string_view name, const ir::Layout& layout) {
  add(text("Index {}(Index p0, Index p1, Index p2) {{ return {}; }}\n", name,
           offset(std::span(layout.strides).first(3))));
  return *this;
}

Recipe Shader::finish(std::string_view file, std::string_view function, const Launch& launch) {
  extent("BLOCKS", launch.blocks);
  Recipe recipe = std::move(this->recipe());
  std::string settings;
  const auto set = [&](std::string_view name, const auto& value) {
    settings += text("#define {} {}\n", name, value);
  };
  set("Index", recipe.wide_index ? "i64" : "i32");
  set("UnsignedIndex", recipe.wide_index ? "u64" : "u32");
  set("UnsignedIndex3", recipe.wide_index ? "u64vec3" : "uvec3");
  set("THREADS", launch.threads);
  set("SUBGROUP", subgroup_size(features_));
  set("POINTERS", recipe.pointers.size());
  set("SIZES", recipe.sizes.size());
  set("FLOAT16", int{features_.float16});
  set("FLOAT64", int{uses_float64_});
  set("COOPERATIVE_MATRICES", int{uses_fragments_});
  set("SOFTWARE", int{features_.is_software});
  set("COHERENT", is_coherent_ ? "coherent" : "");
  recipe.name = text("headrace_{}", function);
  recipe.source = text(
      "#version 460\n#extension GL_GOOGLE_include_directive : require\n{}#include "
      "\"ops.glsl\"\n\n{}\n"
      "#include \"{}\"\n\nvoid main() {{\n  if (block() < BLOCKS) {}();\n}}\n",
      settings, definitions(), file, function);
  recipe.blocks = launch.blocks;
  recipe.threads = launch.threads;
  recipe.workspace_bytes = launch.workspace_bytes;
  return recipe;
}

}  // namespace headrace::vulkan
