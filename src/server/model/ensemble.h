#pragma once

#include <functional>
#include <memory>

#include "model/model.h"

namespace headrace::server {

/// The model that now serves a step. Throws if none does.
using FindMember = std::function<ModelPtr(const EnsembleStep&, const Scheduling&)>;

/// Refuses an ensemble whose steps do not fit their models or one another, and notes in `config`
/// what follows from its members, such as that it is decoupled.
void complete_ensemble(ModelConfig& config, const FindMember& find_member);

/// Submits each step as soon as its inputs are there. It has no threads of its own.
std::unique_ptr<Scheduler> make_ensemble(const ModelConfig& config, Statistics& statistics,
                                         FindMember find_member, size_t max_queue_size);

}  // namespace headrace::server
