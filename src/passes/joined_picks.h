#pragma once

#include "ir/value.h"

namespace headrace::passes {

/// One resampling of whole pixels, in place of two that each pick positions along adjacent axes, as
/// a nearest Resize of an NHWC image does. No value for anything else.
ir::Value with_joined_picks(const ir::Value& value);

}  // namespace headrace::passes
