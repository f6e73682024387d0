#include "cuda/codegen/wgmma_source.h"

#include <vector>

#include "cuda/codegen/source.h"

namespace headrace::cuda {
namespace {

constexpr size_t kInstructionKBytes = 32;

std::string operand_types(const Wgmma& wgmma) {
  const DType dtype = wgmma.dtype;
  if (dtype == DType::u8) return wgmma.is_e4m3 ? "f32.e4m3.e4m3" : "s32.u8.s8";
  return text("f32.{0}.{0}", dtype == DType::f32 ? "tf32" : gpu::type_name(dtype));
}

/// Floats take a sign for each operand, and half types a transposition for each in shared memory.
std::string immediates(const Wgmma& wgmma) {
  if (wgmma.is_int8()) return "";
  if (wgmma.dtype == DType::f32 || wgmma.is_e4m3) return ", 1, 1";
  return text(", 1, 1{}, {:d}", wgmma.a_in_registers ? "" : text(", {:d}", wgmma.a_is_transposed),
              wgmma.b_is_transposed);
}

}  // namespace

std::string wgmma_method(std::string_view name, const Wgmma& wgmma) {
  const bool is_int8 = wgmma.is_int8();
  const int64_t sum_count = wgmma.columns / 2;
  std::vector<std::string> sums, outputs;
  for (int i = 0; i < sum_count; ++i) {
    sums.push_back(text("%{}", i));
    outputs.push_back(text("\"+{}\"(sums[{}])", is_int8 ? 'r' : 'f', i));
  }

  // The numbers of the assembly's inputs.
  const int64_t accumulate = sum_count;
  const int64_t b = sum_count + 1;
  const int64_t a = sum_count + 2;

  const bool in_registers = wgmma.a_in_registers;
  const std::string a_operand =
      in_registers ? text("{{%{}, %{}, %{}, %{}}}", a, a + 1, a + 2, a + 3) : text("%{}", a);
  const char* a_inputs =
      in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))";
  const std::string instruction =
      text("wgmma.mma_async.sync.aligned.m64n{}k{}.{} {{{}}}, {}, %{}, p{};", wgmma.columns,
           kInstructionKBytes / size_of(wgmma.dtype), operand_types(wgmma), join(sums), a_operand,
           b, immediates(wgmma));
  return text(
      "static __forceinline__ void {}({}* sums, {} a, u64 b, bool accumulate) {{\n"
      "    asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{}, 0; {} }}\"\n"
      "        : {} : \"r\"(int(accumulate)), \"l\"(b), {});\n  }}",
      name, is_int8 ? "i32" : "f32", in_registers ? "Vec<u32, 4>" : "u64", accumulate, instruction,
      join(outputs), a_inputs);
}

}  // namespace headrace::cuda
