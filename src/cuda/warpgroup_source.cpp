#include "cuda/warpgroup_source.h"

#include <vector>

#include "cuda/source.h"

namespace headrace::cuda {

std::string warpgroup_method(std::string_view name, const WarpgroupProduct& product) {
  std::vector<std::string> sums, outputs;
  const int64_t count = product.columns / 2;
  for (int i = 0; i < count; ++i) {
    sums.push_back(text("%{}", i));
    outputs.push_back(text("\"+f\"(sums[{}])", i));
  }
  const bool in_registers = product.a_in_registers, tf32 = product.dtype == DType::f32;
  const std::string a =
      in_registers ? text("{{%{}, %{}, %{}, %{}}}", count + 2, count + 3, count + 4, count + 5)
                   : text("%{}", count + 2);
  const std::string transposes =
      text("{}, {:d}", in_registers ? "" : ", 0", product.b_is_transposed);
  const std::string instruction =
      text("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} {{{3}}}, {4}, %{5}, p, 1, 1{6};",
           product.columns, tf32 ? 8 : 16, tf32 ? "tf32" : type_name(product.dtype), join(sums), a,
           count + 1, tf32 ? "" : transposes);
  return text(
      "static __forceinline__ void {}(f32* sums, {} a, u64 b, bool accumulate) {{\n"
      "    asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{}, 0; {} }}\"\n"
      "        : {} : \"r\"(int(accumulate)), \"l\"(b), {});\n  }}",
      name, in_registers ? "Vec<u32, 4>" : "u64", count, instruction, join(outputs),
      in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace headrace::cuda
