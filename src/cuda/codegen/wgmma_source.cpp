#include "cuda/codegen/wgmma_source.h"

#include <vector>

#include "gpu/source.h"

namespace headrace::cuda {

std::string warpgroup_method(std::string_view name, const WarpgroupProduct& product) {
  const bool bytes = product.dtype == DType::u8;
  std::vector<std::string> sums, outputs;
  const int64_t count = product.columns / 2;
  for (int i = 0; i < count; ++i) {
    sums.push_back(text("%{}", i));
    outputs.push_back(text("\"+{}\"(sums[{}])", bytes ? 'r' : 'f', i));
  }
  const bool in_registers = product.a_in_registers, tf32 = product.dtype == DType::f32;
  const std::string a =
      in_registers ? text("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
                   : text("%{}", count + 2);
  const std::string transposes =
      text("{}, {:d}", in_registers ? "" : ", 0", product.b_is_transposed);
  const std::string types =
      bytes ? "s32.u8.s8" : text("f32.{0}.{0}", tf32 ? "tf32" : gpu::type_name(product.dtype));
  const std::string instruction =
      text("wgmma.mma_async.sync.aligned.m64n{}k{}.{} {{{}}}, {}, %{}, p{}{};", product.columns,
           32 / size_of(product.dtype), types, join(sums), a, count + 1, bytes ? "" : ", 1, 1",
           tf32 || bytes ? "" : transposes);
  return text(
      "static __forceinline__ void {}({}* sums, {} a, u64 b, bool accumulate) {{\n"
      "    asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{}, 0; {} }}\"\n"
      "        : {} : \"r\"(int(accumulate)), \"l\"(b), {});\n  }}",
      name, bytes ? "i32" : "f32", in_registers ? "Vec<u32, 4>" : "u64", count, instruction,
      join(outputs), in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace headrace::cuda
