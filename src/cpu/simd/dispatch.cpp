#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <string>
#include <vector>

#include "base/fail.h"
#include "base/os/machine.h"
#include "base/os/process.h"
#include "cpu/simd/routines.h"

namespace headrace::cpu::simd {

// Each is target.cpp, compiled for one instruction set.
extern const Routines avx512_bf16, avx512_vnni, avx512, avx2_vnni, avx2, ssse3, neon_dot, neon,
    scalar;

namespace {

struct Candidate {
  const Routines& routines;
  bool supported;
};

/// Widest first.
std::vector<Candidate> candidates() {
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  unsigned extensions = 0, unused = 0;
  __get_cpuid_count(7, 1, &extensions, &unused, &unused, &unused);
  const bool has_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni");
  // Only AMD's cores have been timed to gain from it over widening to float32.
  const bool has_bf16 = has_vnni && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
  return {{avx512_bf16, has_bf16}, {avx512_vnni, has_vnni},
          {avx512, has_avx512},    {avx2_vnni, has_avx2 && (extensions & bit_AVXVNNI) != 0},
          {avx2, has_avx2},        {ssse3, static_cast<bool>(__builtin_cpu_supports("ssse3"))},
          {scalar, true}};
#elif defined(__aarch64__)
  return {{neon_dot, os::has_arm_dot_product()}, {neon, true}, {scalar, true}};
#else
  return {{scalar, true}};
#endif
}

const Routines& choose() {
  const std::string limit = os::environment_variable("HEADRACE_CPU_ISA").value_or("");
  bool allowed = limit.empty();
  for (const Candidate& candidate : candidates()) {
    allowed = allowed || limit == candidate.routines.name;
    if (allowed && candidate.supported) return candidate.routines;
  }
  fail(ErrorKind::invalid_argument, "HEADRACE_CPU_ISA is '{}', but must be one of {}", limit,
       join(candidates(), ", ", [](const Candidate& known) { return known.routines.name; }));
}

}  // namespace

const Routines& routines() {
  static const Routines& chosen = choose();
  return chosen;
}

}  // namespace headrace::cpu::simd
