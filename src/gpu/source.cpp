#include "gpu/source.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/dtype.h"
#include "ir/scalar_ops.h"

namespace headrace::gpu {

std::string type_name(DType dtype) {
  if (dtype == DType::boolean) return "boolean";
  if (dtype == DType::bf16) return "bf16";
  const char* family = is_unsigned(dtype) ? "u" : "i";
  return text("{}{}", is_float(dtype) ? "f" : family, 8 * size_of(dtype));
}

std::string literal(DType dtype, double real, int64_t integer) {
  if (dtype == DType::f64) return text("bit_cast<f64>({:#x}ULL)", std::bit_cast<uint64_t>(real));
  if (is_float(dtype)) {
    return text("bit_cast<f32>({:#x}U)", std::bit_cast<uint32_t>(static_cast<float>(real)));
  }
  return text("Wide<{}>({:#x}ULL)", type_name(dtype), static_cast<uint64_t>(integer));
}

bool divides(int64_t divisor, const Dim& dim) { return exact_div(dim, divisor).has_value(); }

bool is_vectorisable(const ir::Layout& layout, int width) {
  if (width == 1) return true;
  for (size_t axis = 0; axis + 1 < layout.shape.size(); ++axis) {
    if (!layout.shape[axis].is(1) && !divides(width, layout.strides[axis])) return false;
  }
  return layout.strides.back().is(1) && divides(width, layout.shape.back()) &&
         divides(width, layout.offset);
}

MemoryRef memory_of(const ir::Operand& operand) {
  return {.buffer = operand.buffer,
          .byte_offset = operand.layout.offset * static_cast<int64_t>(size_of(operand.dtype()))};
}

MemoryRef output_memory(const ir::Step& step, size_t index) {
  const ir::Output& output = step.outputs[index];
  return memory_of({output.buffer, output.layout, output.value});
}

KernelSource::KernelSource(std::string_view header, bool wide_index) : header_(header) {
  recipe_.wide_index = wide_index;
}

std::string KernelSource::size(const Dim& dim) { return text("Index({})", integer(dim)); }

std::string KernelSource::integer(const Dim& dim) {
  if (dim.is_constant()) return text("i64({}ULL)", static_cast<uint64_t>(dim.sample()));
  const auto found = std::ranges::find(recipe_.sizes, dim.key(), &Dim::key);
  const auto slot = found - recipe_.sizes.begin();
  if (found == recipe_.sizes.end()) recipe_.sizes.push_back(dim);
  return text("args.sizes[{}]", slot);
}

std::string KernelSource::argument(DType dtype, double real, int64_t integer) {
  const auto word = [&](int64_t bits) {
    recipe_.sizes.emplace_back(bits);
    return text("args.sizes[{}]", recipe_.sizes.size() - 1);
  };
  if (dtype == DType::f64) return text("bit_cast<f64>({})", word(std::bit_cast<int64_t>(real)));
  if (is_float(dtype))
    return text("bit_cast<f32>(u32({}))", word(std::bit_cast<uint32_t>(static_cast<float>(real))));
  return text("Wide<{}>({})", type_name(dtype), word(integer));
}

std::string KernelSource::pointer(const MemoryRef& place, std::string_view type) {
  recipe_.pointers.push_back(place);
  return text("static_cast<{}*>(args.pointers[{}])", type, recipe_.pointers.size() - 1);
}

std::string KernelSource::tensor_map(TensorMapSpec map) {
  recipe_.maps.push_back(std::move(map));
  return text("&args.maps[{}]", recipe_.maps.size() - 1);
}

std::string KernelSource::index_site(IndexSite site) {
  const std::string extent = integer(site.extent);
  recipe_.sites.push_back(std::move(site));
  return text("{}, {}, args.first_site + {}", extent,
              pointer({.kind = MemoryRef::Kind::status}, "Status"), recipe_.sites.size() - 1);
}

std::string KernelSource::split(std::string_view index, std::span<const Dim> shape) {
  std::string code;
  for (size_t axis = shape.size(); axis-- > 0;) {
    code += text("    const Index p{} = {};\n", axis,
                 axis == 0 ? std::string(index) : text("peel({}, {})", index, size(shape[axis])));
  }
  return code;
}

std::string KernelSource::offset(std::span<const Dim> strides) {
  std::vector<std::string> terms;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!strides[axis].is(0)) terms.push_back(text("p{} * {}", axis, size(strides[axis])));
  }
  return terms.empty() ? "Index(0)" : text("({})", join(terms, " + "));
}

Recipe KernelSource::finish(std::string_view function, const std::vector<std::string>& arguments,
                            const LaunchShape& launch) && {
  const std::string times = pointer({.kind = MemoryRef::Kind::times}, "u64");
  std::string fields;
  if (!recipe_.maps.empty()) fields += text("  TensorMap maps[{}];\n", recipe_.maps.size());
  fields += text("  void* pointers[{}];\n", recipe_.pointers.size());
  if (!recipe_.sizes.empty()) fields += text("  i64 sizes[{}];\n", recipe_.sizes.size());
  fields += "  i64 first_site, launch;\n";
  const std::string cluster =
      launch.cluster_blocks > 1 ? text(" __cluster_dims__({}, 1, 1)", launch.cluster_blocks) : "";

  recipe_.name = text("headrace_{}", function);
  recipe_.source = text(
      "#include \"{}\"\n\nstruct Args {{\n{}}};\n\n{}"
      "extern \"C\" __global__ void __launch_bounds__({}, {}){}\n"
      "{}(const __grid_constant__ Args args) {{\n"
      "  note_start({}, args.launch);\n  {}({});\n  note_end({}, args.launch);\n}}\n",
      header_, fields, definitions_, launch.threads, launch.blocks_per_multiprocessor, cluster,
      recipe_.name, times, function, join(arguments), times);
  recipe_.blocks = launch.blocks;
  recipe_.threads = launch.threads;
  recipe_.shared_bytes = launch.shared_bytes;
  return std::move(recipe_);
}

Struct& Struct::member(std::string_view code) {
  members_ += text("  {}\n", code);
  return *this;
}

Struct& Struct::type(std::string_view name, std::string_view type) {
  return member(text("using {} = {};", name, type));
}

Struct& Struct::constant(std::string_view name, int64_t value) {
  return member(text("static constexpr Index {} = {};", name, value));
}

Struct& Struct::flag(std::string_view name, bool value) {
  return member(text("static constexpr bool {} = {};", name, value));
}

Struct& Struct::value(std::string_view name, std::string_view expression) {
  return member(text("__forceinline__ auto {}() const {{ return {}; }}", name, expression));
}

Struct& Struct::size(std::string_view name, const Dim& dim) {
  return value(name, source_.size(dim));
}

Struct& Struct::pointer(std::string_view name, const MemoryRef& place, DType dtype) {
  return value(name, source_.pointer(place, type_name(dtype)));
}

Struct& Struct::offset(std::string_view name, std::span<const Dim> shape,
                       std::span<const Dim> strides) {
  const std::string positions = source_.split("index", shape);
  return member(text("__forceinline__ Index {}(Index index) const {{\n{}    return {};\n  }}", name,
                     positions, source_.offset(strides)));
}

Struct& Struct::reduction(ir::ReduceOp op, DType dtype) {
  const int64_t integer = with_type(dtype, [&]<class T>() -> int64_t {
    if constexpr (std::is_integral_v<T>) return static_cast<int64_t>(ir::reduce_identity<T>(op));
    return 0;
  });
  value("identity", literal(dtype, ir::reduce_identity<double>(op), integer));
  return member(text(
      "template <class X> static __forceinline__ X combine(X a, X b) {{ return op::{}(a, b); }}",
      as_map(op)));
}

std::string Struct::define() {
  source_.add(text("struct {} {{\n  const Args& args;\n{}}};\n\n", name_, members_));
  return name_ + "{args}";
}

}  // namespace headrace::gpu
