// Prints what this machine can do at best: float32 operations a second, and bytes read from memory.
//
//   c++ -O2 -march=native -std=c++20 peaks.cpp -o peaks && ./peaks THREADS
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

using Vector [[gnu::vector_size(__BIGGEST_ALIGNMENT__)]] = float;

/// Enough independent sums to hide the latency of every unit.
constexpr int kChains = 12;
constexpr size_t kSteps = 20'000'000, kBytes = size_t{512} << 20;

volatile float sink = 1;

void multiply(int /*thread*/) {
  std::array<Vector, kChains> sums{};
  for (Vector& sum : sums) sum += sink;
  const Vector factor = Vector{} + sink / 2;
  for (size_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 16
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
#pragma GCC unroll 16
  for (const Vector& sum : sums) sink = sum[0];
}

/// Several streams at once keep more requests under way than one does.
void read(const Vector* vectors, size_t count, size_t streams) {
  const size_t length = count / streams / 2 * 2;
  Vector even{}, odd{};
  for (size_t i = 0; i < length; i += 2) {
    for (size_t s = 0; s < streams; ++s) {
      even += vectors[s * length + i];
      odd += vectors[s * length + i + 1];
    }
  }
  sink = (even + odd)[0];
}

template <class Work>
double least_seconds(int threads, const Work& work) {
  double least = 1e9;
  // A shared machine may lend a core to others for a second or more.
  constexpr int kRounds = 60;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> others;
      for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
      work(0);
    }
    least = std::min(
        least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = count > 1 ? std::max(std::atoi(arguments[1]), 1) : 1;
  const double operations = 2.0 * threads * kSteps * kChains * sizeof(Vector) / sizeof(float);

  void* memory = std::aligned_alloc(size_t{2} << 20, kBytes);
  madvise(memory, kBytes, MADV_HUGEPAGE);
  std::memset(memory, 0x3c, kBytes);
  const size_t share = kBytes / sizeof(Vector) / threads;
  double reading = 1e9;
  for (const size_t streams : {1, 3, 7}) {
    reading = std::min(reading, least_seconds(threads, [&](int thread) {
                         read(static_cast<const Vector*>(memory) + thread * share, share, streams);
                       }));
  }
  std::printf("%g %g\n", operations / least_seconds(threads, multiply), kBytes / reading);
}
