#pragma once

#include <unordered_set>

#include "passes/fusion.h"

namespace headrace::passes {

/// The maps that are cheaper to repeat in each step that reads their broadcast than to launch. They
/// get a step only if some reader needs them stored.
std::unordered_set<Key> find_deferred(const Uses& uses, const Fusion& fusion);

}  // namespace headrace::passes
