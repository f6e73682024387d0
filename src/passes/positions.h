#pragma once

#include <optional>

#include "ir/layout.h"

namespace headrace::passes {

/// If `value` is int64 and a linear function of each element's position, as iotas are after views,
/// sums and products with sizes: the layout whose addresses are its elements.
std::optional<ir::Layout> as_positions(const ir::Value& value);

}  // namespace headrace::passes
