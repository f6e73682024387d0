#include "cuda/codegen/source.h"

#include <utility>

#include "base/dtype.h"

namespace headrace::cuda {
namespace {

std::string with_bits(DType dtype, const std::string& bits) {
  if (dtype == DType::f64) return text("bit_cast<f64>(u64({}))", bits);
  if (is_float(dtype)) return text("bit_cast<f32>(u32({}))", bits);
  return text("Wide<{}>({})", type_name(dtype), bits);
}

std::string literal_with_bits(DType dtype, uint64_t bits) {
  return with_bits(dtype, text("{:#x}UL", bits));
}

}  // namespace

std::string literal(DType dtype, double real, int64_t integer) {
  return literal_with_bits(dtype, bits_of_number(dtype, real, integer));
}

std::string KernelSource::from_bits(DType dtype, const std::string& bits) const {
  return with_bits(dtype, bits);
}

std::string KernelSource::pointer(const MemoryRef& place, std::string_view type) {
  return text("static_cast<{}*>({})", type, untyped_pointer(place));
}

std::string KernelSource::tensor_map(TensorMapSpec map) {
  recipe().maps.push_back(std::move(map));
  return text("&args.maps[{}]", recipe().maps.size() - 1);
}

std::string KernelSource::index_site(IndexSite site) {
  const std::string extent = integer(site.extent);
  const std::string status = pointer({.kind = MemoryRef::Kind::status}, "Status");
  return text("{}, {}, {}", extent, status, site_number(std::move(site)));
}

Recipe KernelSource::finish(std::string_view function, const std::vector<std::string>& arguments,
                            const LaunchShape& launch) && {
  const std::string times = pointer({.kind = MemoryRef::Kind::times}, "u64");
  Recipe recipe = std::move(this->recipe());
  std::string fields;
  if (!recipe.maps.empty()) fields += text("  TensorMap maps[{}];\n", recipe.maps.size());
  fields += text("  void* pointers[{}];\n", recipe.pointers.size());
  if (!recipe.sizes.empty()) fields += text("  i64 sizes[{}];\n", recipe.sizes.size());
  fields += "  i64 first_site, launch;\n";
  const std::string cluster =
      launch.cluster_blocks > 1 ? text(" __cluster_dims__({}, 1, 1)", launch.cluster_blocks) : "";

  recipe.name = text("headrace_{}", function);
  recipe.source = text(
      "#include \"{}\"\n\nstruct Args {{\n{}}};\n\n{}"
      "extern \"C\" __global__ void __launch_bounds__({}, {}){}\n"
      "{}(const __grid_constant__ Args args) {{\n"
      "  note_start({}, args.launch);\n  {}({});\n  note_end({}, args.launch);\n}}\n",
      header_, fields, definitions(), launch.threads, launch.blocks_per_multiprocessor, cluster,
      recipe.name, times, function, join(arguments), times);
  recipe.blocks = launch.blocks;
  recipe.threads = launch.threads;
  recipe.shared_bytes = launch.shared_bytes;
  return recipe;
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
  value("identity", literal_with_bits(dtype, bits_of_identity(op, dtype)));
  return member(text(
      "template <class X> static __forceinline__ X combine(X a, X b) {{ return op::{}(a, b); }}",
      as_map(op)));
}

std::string Struct::define() {
  source_.add(text("struct {} {{\n  const Args& args;\n{}}};\n\n", name_, members_));
  return name_ + "{args}";
}

}  // namespace headrace::cuda
