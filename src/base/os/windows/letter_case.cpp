#include "base/os/letter_case.h"

#include <windows.h>

#include <array>

namespace headrace::os {
namespace {

char32_t mapped(char32_t code_point, DWORD mapping) {
  constexpr char32_t kFirstOfPairs = 0x10000, kLowBits = 10, kLowMask = (1 << kLowBits) - 1;
  const bool is_pair = code_point >= kFirstOfPairs;
  const char32_t beyond = code_point - kFirstOfPairs;
  std::array<wchar_t, 2> units{
      static_cast<wchar_t>(is_pair ? HIGH_SURROGATE_START + (beyond >> kLowBits) : code_point),
      static_cast<wchar_t>(LOW_SURROGATE_START + (beyond & kLowMask))};
  const int count = is_pair ? 2 : 1;
  LCMapStringEx(LOCALE_NAME_INVARIANT, mapping | LCMAP_LINGUISTIC_CASING, units.data(), count,
                units.data(), count, nullptr, nullptr, 0);
  if (!is_pair) return units[0];
  return kFirstOfPairs + ((units[0] & kLowMask) << kLowBits | (units[1] & kLowMask));
}

}  // namespace

char32_t to_upper(char32_t code_point) { return mapped(code_point, LCMAP_UPPERCASE); }

char32_t to_lower(char32_t code_point) { return mapped(code_point, LCMAP_LOWERCASE); }

}  // namespace headrace::os
