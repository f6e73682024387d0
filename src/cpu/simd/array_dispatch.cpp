#include <string_view>

#include "cpu/simd/array_routines.h"

namespace headrace::cpu::simd {

// Each is array_target.cpp, compiled for one instruction set.
namespace arrays {
extern const ArrayRoutines avx512, avx2, ssse3, neon, scalar;
}

namespace {

/// A name may end with an extension, such as "_vnni", that these routines have no use for.
const ArrayRoutines& choose([[maybe_unused]] std::string_view name) {
#if defined(__x86_64__)
  if (name.starts_with("avx512")) return arrays::avx512;
  if (name.starts_with("avx2")) return arrays::avx2;
  if (name.starts_with("ssse3")) return arrays::ssse3;
#elif defined(__aarch64__)
  if (name.starts_with("neon")) return arrays::neon;
#endif
  return arrays::scalar;
}

}  // namespace

const ArrayRoutines& array_routines() {
  static const ArrayRoutines& chosen = choose(routines().name);
  return chosen;
}

}  // namespace headrace::cpu::simd
