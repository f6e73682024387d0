#include "gpu/sequence.h"

#include <algorithm>

namespace headrace::gpu {

bool Sequence::can_be_bettered(plan::Haste haste) const {
  return !awaited.empty() &&
         (haste == plan::Haste::none || std::ranges::all_of(awaited, &Compilation::has_ended));
}

void Sequence::fill(size_t index, Bases bases, std::vector<int64_t>& words) const {
  const KernelLaunch& launch = launches[index];
  words.clear();
  for (const Word& word : launch.kernel->words) {
    Address address = bases[word.base];
    if (word.scratch >= 0) address += offsets[word.scratch];
    if (word.base == Base::kWorkspace) address += launch.workspace_offset;
    words.push_back(word.fixed + sizes[word.size] + static_cast<int64_t>(address));
  }
  words.insert(words.end(), {launch.first_site, static_cast<int64_t>(index)});
}

std::vector<plan::StepTime> Sequence::step_times(std::span<const LaunchTime> times) const {
  std::vector<plan::StepTime> steps(step_count);
  if (times.empty()) return steps;
  const int64_t origin = std::ranges::min(times, {}, &LaunchTime::start).start;
  const auto microseconds = [&](int64_t time) {
    constexpr double kNanosecondsPerMicrosecond = 1e3;
    return static_cast<double>(time - origin) / kNanosecondsPerMicrosecond;
  };
  for (size_t i = 0; i < times.size(); ++i) {
    const LaunchPosition& position = positions[i];
    plan::StepTime& step = steps[position.step];
    const bool begins_step = i == 0 || positions[i - 1].step != position.step;
    if (begins_step) {
      int64_t start = position.previous < 0 ? times[i].start : times[position.previous].end;
      for (const int other : position.waits) start = std::max(start, times[other].end);
      step.start = microseconds(start);
    }
    step.duration = std::max(microseconds(times[i].end) - step.start, 0.0);
  }
  return steps;
}

}  // namespace headrace::gpu
