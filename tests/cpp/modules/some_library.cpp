#include "headrace/error.h"

extern "C" HEADRACE_API int twice(int number) { return 2 * number; }
