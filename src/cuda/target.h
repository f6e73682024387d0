// What the CUDA back end tells the passes and the planner. It needs none of CUDA's headers,
// so that tests on any machine compile and plan as a GPU's session would.
#pragma once

#include "ir/target.h"
#include "plan/plan.h"

namespace headrace::cuda {

inline constexpr ir::Target kTarget{
    .row_alignment = 16,  // A thread's widest load, and what TMA demands.
    .has_costly_steps = true,
    .has_costly_transposes = true,
    .attention_appends = true,
    .pairs_columns = true,
    .inlines_producers = true,

    .converts_operand = [](const ir::Value& core, size_t operand) {
      const bool is_key_or_value = core.is<ir::Attention>() && (operand == 1 || operand == 2);
      return is_key_or_value || core.is<ir::Concat>();
    }};

/// Of a large GPU.
inline constexpr plan::CostModel kCostModel{.lanes = plan::kMostLanes,
                                            .microseconds_per_flop = 1 / 2e8,  // 200 TFLOP/s
                                            .microseconds_per_byte = 1 / 2e6,  // 2 TB/s
                                            .launch_microseconds = 3,
                                            .crossing_microseconds = 2,
                                            .saturating_microseconds = 8};

}  // namespace headrace::cuda
