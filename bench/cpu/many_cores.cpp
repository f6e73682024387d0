// many_cores MODEL [INPUT=1x128...]: computes the speed-up that a model's tasks allow on many
// cores.
//
// This program has a ThreadPool of its own, which the linker takes in place of the library's. It
// runs a loop's tasks one by one and times them, and then deals them to threads on paper. So it
// shows where work is divided too coarsely or not at all, but knows nothing of memory bandwidth.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "base/text.h"
#include "base/thread_pool.h"
#include "headrace/session.h"

namespace headrace {
namespace {

/// The time to wake the workers for a loop and to wait for the last.
constexpr double kLoopMicroseconds = 3;
constexpr int kRuns = 5;

using Clock = std::chrono::steady_clock;

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

/// The microseconds of each task of each loop, in the current call.
std::vector<std::vector<double>>& loops() {
  static std::vector<std::vector<double>> timed;
  return timed;
}

double total_of(const std::vector<double>& tasks) {
  return std::accumulate(tasks.begin(), tasks.end(), 0.0);
}

/// Each task goes to the thread that is free first.
double time_on(int threads, const std::vector<double>& tasks) {
  std::vector<double> busy_until(threads);
  for (const double task : tasks) *std::ranges::min_element(busy_until) += task;
  return std::ranges::max(busy_until) + (tasks.size() > 1 ? kLoopMicroseconds : 0);
}

/// Floats are 0.5 and integers 1, which suits token ids and masks alike.
NamedTensors inputs_for(const Session& session, const std::map<std::string, std::string>& shapes) {
  NamedTensors inputs;
  for (const TensorInfo& info : session.inputs()) {
    std::vector<int64_t> shape;
    if (shapes.contains(info.name)) {
      std::istringstream sizes(shapes.at(info.name));
      for (std::string size; std::getline(sizes, size, 'x');) shape.push_back(std::stoll(size));
    } else {
      for (const auto& axis : info.shape.value()) shape.push_back(axis.size.value_or(1));
    }
    const Tensor tensor(info.dtype, shape);
    if (info.dtype == DType::i64) {
      std::ranges::fill(tensor.elements<int64_t>(), 1);
    } else {
      std::ranges::fill(tensor.elements<float>(), 0.5F);
    }
    inputs.emplace(info.name, tensor);
  }
  return inputs;
}

struct Timing {
  std::vector<std::vector<double>> loops;
  double serial = 0;  ///< What lies between the loops.
};

/// The best time of each task over several calls.
Timing time_tasks(const std::string& path, const std::map<std::string, std::string>& shapes,
                  int threads) {
  SessionOptions options;
  options.device = Device::cpu();
  options.threads = threads;
  const Session session = Session::from_file(path, options);
  const NamedTensors inputs = inputs_for(session, shapes);
  session.run(inputs);
  Timing best;
  for (int run = 0; run < kRuns; ++run) {
    loops().clear();
    const Clock::time_point start = Clock::now();
    session.run(inputs);
    double serial = microseconds_since(start);
    for (const auto& tasks : loops()) serial -= total_of(tasks);
    if (run == 0) best = {loops(), serial};
    best.serial = std::min(best.serial, serial);
    for (size_t i = 0; i < loops().size(); ++i) {
      std::ranges::transform(best.loops.at(i), loops()[i], best.loops[i].begin(),
                             [](double a, double b) { return std::min(a, b); });
    }
  }
  return best;
}

void report(const std::string& path, const std::map<std::string, std::string>& shapes) {
  constexpr size_t kWorstShown = 4;
  double alone = 0;
  for (const int threads : {1, 16, 64}) {
    const Timing timing = time_tasks(path, shapes, threads);
    double work = timing.serial, time = timing.serial;
    std::map<size_t, double> idle_by_tasks;
    for (const auto& tasks : timing.loops) {
      const double taken = threads == 1 ? total_of(tasks) : time_on(threads, tasks);
      work += total_of(tasks);
      time += taken;
      idle_by_tasks[tasks.size()] += taken - total_of(tasks) / threads;
    }
    if (threads == 1) alone = time;
    std::cout << text("{:2} threads: {:9.3f} ms, speed-up {:4.1f}; work {:.2f}, serial {:.0f}%",
                      threads, time / 1e3, alone / time, work / alone, 100 * timing.serial / time);
    std::vector<std::pair<double, size_t>> worst;
    for (const auto& [tasks, idle] : idle_by_tasks) worst.emplace_back(-idle, tasks);
    std::ranges::sort(worst);
    worst.resize(threads == 1 ? 0 : std::min(worst.size(), kWorstShown));
    for (const auto& [idle, tasks] : worst)
      std::cout << text(", idle in loops of {} tasks {:.0f}%", tasks, -100 * idle / time);
    std::cout << '\n';
  }
}

}  // namespace

class ThreadPool::Crew {};

int available_cores() { return 1; }
ThreadPool::ThreadPool(int threads) : threads_(threads) {}
ThreadPool::~ThreadPool() = default;

void ThreadPool::run(const Loop& loop) {  // NOLINT(*-convert-member-functions-to-static)
  std::vector<double> times(loop.count);
  Clock::time_point start = Clock::now();
  for (int64_t task = 0; task < loop.count; ++task) {
    loop.call(loop.body, task, 0);
    const Clock::time_point end = Clock::now();
    times[task] = std::chrono::duration<double, std::micro>(end - start).count();
    start = end;
  }
  loops().push_back(std::move(times));
}

}  // namespace headrace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: many_cores MODEL [INPUT=1x128...]");
  std::map<std::string, std::string> shapes;
  for (const std::string argument : std::span(argv + 2, argv + argc)) {
    const size_t sign = argument.find('=');
    shapes[argument.substr(0, sign)] = argument.substr(sign + 1);
  }
  headrace::report(argv[1], shapes);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
