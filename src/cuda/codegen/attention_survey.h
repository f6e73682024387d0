// The kernel that lets flash attention skip hidden keys: see kernels/attention_survey.cuh.
#pragma once

#include "cuda/codegen/attention_source.h"

namespace headrace::cuda {

struct AttentionTiling {
  int queries;
  int keys;
  bool is_surveyed;

  bool operator==(const AttentionTiling&) const = default;
};

/// Whether it has a causal mask, or a stored one that all heads share.
bool can_be_surveyed(const AttentionStep& step);

/// Whether enough keys may be hidden to repay a pass over all of them.
bool repays_survey(const AttentionStep& step, const plan::PlannedStep& planned);

/// What `KeyTiles` reads.
void add_tiling(Struct& problem, const AttentionStep& step, const AttentionTiling& tiling);

Recipe survey_recipe(const AttentionStep& step, const AttentionTiling& tiling, bool wide_index);

}  // namespace headrace::cuda
