// What the Vulkan back end tells the passes and the planner.
#pragma once

#include "ir/target.h"
#include "plan/plan.h"

namespace headrace::vulkan {

inline constexpr ir::Target kTarget{.row_alignment = 16,  // A thread's widest load.
                                    .has_costly_steps = true,
                                    .has_costly_transposes = true,
                                    .looks_up_levels = true,
                                    .pairs_columns = true};

/// Of a middling GPU. Steps on different lanes have no barrier between them.
inline constexpr plan::CostModel kCostModel{.lanes = plan::kMostLanes,
                                            .microseconds_per_flop = 1 / 5e7,  // 50 TFLOP/s
                                            .microseconds_per_byte = 1 / 5e5,  // 500 GB/s
                                            .launch_microseconds = 3,
                                            .saturating_microseconds = 8};

}  // namespace headrace::vulkan
