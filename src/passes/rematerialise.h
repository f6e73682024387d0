#pragma once

#include <unordered_set>

#include "ir/target.h"
#include "passes/fusion.h"

namespace headrace::passes {

/// A cast among float32 and the halves.
bool is_float_conversion(const Value& value);

/// The maps that are cheaper to repeat in each step that reads them than to launch. They get a step
/// only if some reader needs them stored.
std::unordered_set<Key> find_rematerialised(const Uses& uses, const Fusion& fusion,
                                            const ir::Target& target);

}  // namespace headrace::passes
