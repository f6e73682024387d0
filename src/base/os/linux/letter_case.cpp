#include "base/os/letter_case.h"

#include <clocale>
#include <cwctype>

namespace headrace::os {
namespace {

locale_t unicode_locale() {
  static const locale_t kLocale = [] {
    const locale_t found = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return found != nullptr ? found : newlocale(LC_CTYPE_MASK, "C", nullptr);
  }();
  return kLocale;
}

}  // namespace

char32_t to_upper(char32_t code_point) { return towupper_l(code_point, unicode_locale()); }

char32_t to_lower(char32_t code_point) { return towlower_l(code_point, unicode_locale()); }

}  // namespace headrace::os
