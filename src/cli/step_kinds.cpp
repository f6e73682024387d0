#include "step_kinds.h"

#include <map>
#include <tuple>

namespace headrace::cli {

std::vector<StepKind> kinds_of(const std::vector<Profile::Call>& calls) {
  const auto work_of = [](const Profile::Step& step) {
    return std::tie(step.operation, step.shape, step.flops, step.bytes, step.product_type);
  };
  std::map<decltype(work_of({})), size_t> places;
  std::vector<StepKind> kinds;
  for (const Profile::Call& call : calls) {
    for (const Profile::Step& step : call.steps) {
      const auto [place, is_new] = places.try_emplace(work_of(step), kinds.size());
      if (is_new) kinds.push_back({step});
      ++kinds[place->second].count;
      kinds[place->second].microseconds += step.duration;
    }
  }
  std::ranges::stable_sort(kinds, std::greater<>(), &StepKind::microseconds);
  return kinds;
}

double total_microseconds(const std::vector<StepKind>& kinds) {
  double total = 0;
  for (const StepKind& kind : kinds) total += kind.microseconds;
  return total;
}

}  // namespace headrace::cli
