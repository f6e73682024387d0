#include "backend/every_variant.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"

namespace headrace::test {

std::string mismatches_on(BackendKind kind, std::unique_ptr<plan::Backend> backend,
                          const Case& tested) {
  Graph graph(tested.calls.front());
  Runner runner(kind, graph, tested.build(graph), std::move(backend));
  for (const Sizes& sizes : tested.calls) {
    if (std::string report = runner.check(sizes, tested.rounding); !report.empty()) return report;
  }
  return "";
}

void check_every_variant(BackendKind kind, const BackendMaker& make_backend, const Case& tested,
                         bool wide_index) {
  size_t most = 1;
  for (size_t turn = 0; turn < most; ++turn) {
    std::set<std::string> names;
    const auto choose = [&](const gpu::Generator& generator, const plan::PlannedStep& planned) {
      const std::vector<gpu::Variant> candidates = generator.candidates(planned);
      most = std::max(most, candidates.size());
      const gpu::Variant variant = candidates[turn % candidates.size()];
      names.insert(variant.name());
      return variant;
    };
    const std::string report = mismatches_on(kind, make_backend({choose, wide_index}), tested);
    EXPECT_EQ(report, "") << "with the variants " << join(names);
  }
}

}  // namespace headrace::test
