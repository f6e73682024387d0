#include "cuda/launch/sequence.h"

#include <algorithm>

namespace headrace::cuda {

void Sequence::fill(size_t index, Bases bases, std::vector<int64_t>& words) const {
  const Launch& launch = launches[index];
  words.clear();
  for (const Word& word : launch.kernel->words) {
    CUdeviceptr address = bases[word.base];
    if (word.scratch >= 0) address += offsets[word.scratch];
    if (word.base == Base::kWorkspace) address += launch.workspace_offset;
    words.push_back(word.fixed + sizes[word.size] + static_cast<int64_t>(address));
  }
  words.insert(words.end(), {launch.first_site, static_cast<int64_t>(index)});
}

void Sequence::launch(size_t begin, size_t end, Bases bases, CUstream stream) const {
  std::vector<int64_t> words;
  for (size_t i = begin; i < end; ++i) {
    fill(i, bases, words);
    enqueue(launches[i], words, stream, overlaps && i > begin);
  }
}

std::vector<plan::StepTime> Sequence::step_times(std::span<const LaunchTime> times) const {
  std::vector<plan::StepTime> steps(step_count);
  if (times.empty()) return steps;
  const int64_t origin = std::ranges::min(times, {}, &LaunchTime::start).start;
  const auto microseconds = [&](int64_t time) { return static_cast<double>(time - origin) / 1e3; };
  for (size_t i = 0; i < times.size(); ++i) {
    const Position& position = positions[i];
    plan::StepTime& step = steps[position.step];
    if (i == 0 || positions[i - 1].step != position.step) {
      int64_t start = position.previous < 0 ? times[i].start : times[position.previous].end;
      for (const int other : position.waits) start = std::max(start, times[other].end);
      step.start = microseconds(start);
    }
    step.duration = std::max(microseconds(times[i].end) - step.start, 0.0);
  }
  return steps;
}

}  // namespace headrace::cuda
