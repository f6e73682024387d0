#include "base/os/letter_case.h"

#include <windows.h>

#include <array>

namespace headrace::os {
namespace {

/// Capitals whose small letters follow at a fixed distance.
struct Alphabet {
  char32_t first, last, distance;
};

// Those beyond 16 bits, which the system's tables may lack: Deseret, Osage, Vithkuqi, Old
// Hungarian, Warang Citi, Medefaidrin and Adlam.
constexpr std::array<Alphabet, 7> kWideAlphabets{{{0x10400, 0x10427, 40},
                                                  {0x104B0, 0x104D3, 40},
                                                  {0x10570, 0x10595, 39},
                                                  {0x10C80, 0x10CB2, 64},
                                                  {0x118A0, 0x118BF, 32},
                                                  {0x16E40, 0x16E5F, 32},
                                                  {0x1E900, 0x1E921, 34}}};

char32_t mapped(char32_t code_point, DWORD mapping) {
  if (code_point > 0xFFFF) return code_point;
  const auto given = static_cast<wchar_t>(code_point);
  wchar_t result = given;
  LCMapStringEx(LOCALE_NAME_INVARIANT, mapping | LCMAP_LINGUISTIC_CASING, &given, 1, &result, 1,
                nullptr, nullptr, 0);
  return result;
}

}  // namespace

char32_t to_upper(char32_t code_point) {
  for (const auto& [first, last, distance] : kWideAlphabets) {
    if (code_point >= first + distance && code_point <= last + distance)
      return code_point - distance;
  }
  return mapped(code_point, LCMAP_UPPERCASE);
}

char32_t to_lower(char32_t code_point) {
  for (const auto& [first, last, distance] : kWideAlphabets) {
    if (code_point >= first && code_point <= last) return code_point + distance;
  }
  return mapped(code_point, LCMAP_LOWERCASE);
}

}  // namespace headrace::os
