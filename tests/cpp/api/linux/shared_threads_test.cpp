#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "support/data.h"
#include "support/models.h"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

using Threads = std::set<std::filesystem::path>;

Threads all_threads() { return {std::filesystem::directory_iterator("/proc/self/task"), {}}; }

// Those of earlier tests may still be ending.
int count_workers_besides(const Threads& earlier) {
  int count = 0;
  for (const auto& thread : all_threads()) {
    std::string name;
    std::ifstream(thread / "comm") >> name;
    count += static_cast<int>(name == "headrace" && !earlier.contains(thread));
  }
  return count;
}

TEST(SharedThreads, ServeEverySessionThatIsGivenThem) {
  const Chain chain{.width = 256};
  const Tensor x = chain.input(512);
  const Threads earlier = all_threads();
  const SessionOptions options{.device = Device::cpu(), .thread_pool = make_thread_pool(3)};
  std::vector<Session> sessions;
  for (int i = 0; i < 4; ++i) {
    sessions.push_back(chain.model().load(options));
    EXPECT_EQ(values_of(sessions.back().run({{"x", x}}).at(0)), chain.expected(x));
  }
  for (int i = 0; i < 1000 && count_workers_besides(earlier) < 2; ++i)
    std::this_thread::sleep_for(1ms);
  EXPECT_EQ(count_workers_besides(earlier), 2);
}

}  // namespace
}  // namespace headrace::test
