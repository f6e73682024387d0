#pragma once

namespace headrace::os {

// By Unicode's own rules, so that the result does not depend on which locales are installed.
char32_t to_upper(char32_t code_point);
char32_t to_lower(char32_t code_point);

}  // namespace headrace::os
