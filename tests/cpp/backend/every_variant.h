// Running a case on the kernels that a GPU back end would not choose at the tests' sizes.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/cases.h"
#include "gpu/variant_table.h"
#include "support/runner.h"

namespace headrace::test {

/// How the outputs differ from the reference's; empty if in no way.
std::string mismatches_on(BackendKind kind, std::unique_ptr<plan::Backend> backend,
                          const Case& tested);

using BackendMaker = std::function<std::unique_ptr<plan::Backend>(const gpu::ChoiceOverrides&)>;

/// Runs each step's first candidate, then its second, and so on.
void check_every_variant(BackendKind kind, const BackendMaker& make_backend, const Case& tested,
                         bool wide_index);

}  // namespace headrace::test
