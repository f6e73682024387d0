#pragma once

#include <unordered_set>

#include "passes/fusion.h"

namespace headrace::passes {

/// A cast among float32 and the halves.
bool is_float_conversion(const Value& value);

/// Whether a GPU's kernel for `core` can do such a cast of that operand as it reads it.
bool converts_operand(const Value& core, size_t operand);

/// The maps that are cheaper to repeat in each step that reads them than to launch. They get a step
/// only if some reader needs them stored.
std::unordered_set<Key> find_deferred(const Uses& uses, const Fusion& fusion);

}  // namespace headrace::passes
