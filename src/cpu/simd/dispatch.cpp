#include <cstdlib>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "cpu/simd/routines.h"

namespace headrace::cpu::simd {

// Each is target.cpp, compiled for one instruction set.
extern const Routines avx512, avx2, ssse3, neon, scalar;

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
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  const bool has_ssse3 = __builtin_cpu_supports("ssse3");
  return {{avx512, has_avx2 && has_avx512}, {avx2, has_avx2}, {ssse3, has_ssse3}, {scalar, true}};
#elif defined(__aarch64__)
  return {{neon, true}, {scalar, true}};
#else
  return {{scalar, true}};
#endif
}

const Routines& choose() {
  const char* setting = std::getenv("HEADRACE_CPU_ISA");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view limit = setting == nullptr ? "" : setting;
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
