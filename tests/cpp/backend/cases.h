// The graphs that every back end must get right. Listing and compiling them needs no device.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/compare.h"
#include "support/graph.h"

namespace headrace::test {

struct Case {
  std::string name;
  Rounding rounding;
  /// The symbols of each call. The graph is built for the first.
  std::vector<Sizes> calls;
  std::function<Values(Graph&)> build;

  ir::Program compile(const ir::Target& target) const {
    Graph graph(calls.front());
    return graph.compile(build(graph), target);
  }
};

using Cases = std::vector<Case>;

const Cases& all_cases();

/// Such as "matmul_float32".
std::string named(const std::string& name, DType dtype);

void add_elementwise_cases(Cases& cases);
void add_movement_cases(Cases& cases);
void add_concat_cases(Cases& cases);
void add_row_cases(Cases& cases);
void add_selection_cases(Cases& cases);
void add_sampling_cases(Cases& cases);
void add_numerics_cases(Cases& cases);
void add_matmul_cases(Cases& cases);
void add_window_cases(Cases& cases);
void add_attention_cases(Cases& cases);
void add_kv_cache_cases(Cases& cases);
void add_quantized_cases(Cases& cases);
void add_recurrent_cases(Cases& cases);

}  // namespace headrace::test
