// The string forms of operators that belong to other families.
#pragma once

#include "ops/vocabulary.h"

namespace headrace::ops {

Value equal_strings(const Node& node);

/// An opaque step. It gives the distinct strings in order, and each element's position among them.
Tensors rank_strings(std::span<const Tensor> inputs, StepContext& context);

}  // namespace headrace::ops
