#include "backend/cases.h"

namespace headrace::test {

const Cases& all_cases() {
  static const Cases all = [] {
    Cases cases;
    for (const auto add :
         {add_elementwise_cases, add_movement_cases, add_concat_cases, add_row_cases,
          add_selection_cases, add_sampling_cases, add_numerics_cases, add_matmul_cases,
          add_window_cases, add_attention_cases, add_kv_cache_cases, add_quantized_cases,
          add_recurrent_cases}) {
      add(cases);
    }
    return cases;
  }();
  return all;
}

std::string named(const std::string& name, DType dtype) { return name + "_" + to_string(dtype); }

}  // namespace headrace::test
