#include <sys/wait.h>
#include <unistd.h>

#include "api/lifetime.h"

namespace headrace::test {
namespace {

#ifndef __SANITIZE_THREAD__  // ThreadSanitizer allows no new thread after a fork.
TEST_P(Lifetime, AfterAForkTheCpuWorksAndAGpuIsAnError) {
  expect_clean_exit([] {
    fill(early);
    const Session on_cpu = Chain().model().load({.device = Device::cpu(), .threads = 3});
    const NamedTensors inputs{{"x", Chain().input(2000)}};
    on_cpu.run_async(inputs).get();
    if (fork() == 0) {
      alarm(60);
      require(values_of(on_cpu.run_async(inputs).get().at(0)) == Chain().expected(inputs.at("x")));
      const auto is_refused = testing::Matches(fails_with(ErrorKind::device, "forked"));
      const std::function<void()> old = [&] { early.session->run(inputs); }, fresh = [] { load(); };
      require(device() == Device::cpu() || (is_refused(old) && is_refused(fresh)));
      early = {};
      _exit(0);
    }
    int status = -1;
    require(wait(&status) > 0 && status == 0);
    run_and_check(*early.session, {}, 9);
  });
}
#endif

}  // namespace
}  // namespace headrace::test
