// What the Vulkan back end tells the passes and the planner.
#pragma once

#include "ir/target.h"
#include "plan/cost_model.h"

namespace headrace::vulkan {

inline constexpr ir::Target kTarget{.row_alignment = 16,  // A thread's widest load.
                                    .has_costly_steps = true,
                                    .has_costly_transposes = true,
                                    .looks_up_levels = true,
                                    .pairs_columns = true};

/// Of a middling GPU.
inline constexpr plan::CostModel kCostModel{.microseconds_per_flop = 1 / 5e7,  // 50 TFLOP/s
                                            .microseconds_per_byte = 1 / 5e5,  // 500 GB/s
                                            .launch_microseconds = 3};

}  // namespace headrace::vulkan
