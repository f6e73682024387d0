#include "base/os/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <system_error>

#include "base/os/memory.h"

namespace headrace::os {
namespace {

std::vector<std::string> changed_environment(const Environment& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains(std::string(*entry, std::strcspn(*entry, "="))))
      entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) {
    if (!value.empty()) entries.push_back(name + '=' + value);
  }
  return entries;
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void hand_down(const std::vector<int>& descriptors, posix_spawn_file_actions_t& actions) {
  constexpr int kFirst = 3;
  const int count = static_cast<int>(descriptors.size());
  // Each is first moved clear of the others, since its place may be one's present number.
  int clear = kFirst + count;
  for (const int descriptor : descriptors) clear = std::max(clear, descriptor + 1);
  for (int i = 0; i < count; ++i)
    posix_spawn_file_actions_adddup2(&actions, descriptors[i], clear + i);
  for (int i = 0; i < count; ++i) posix_spawn_file_actions_adddup2(&actions, clear + i, kFirst + i);
  posix_spawn_file_actions_addclosefrom_np(&actions, kFirst + count);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
}

/// Gives an error's number, or 0.
int spawn(const Command& command, const std::vector<int>& descriptors, pid_t& id) {
  const std::vector<std::string> environment = changed_environment(command.changes);
  const std::vector<char*> words = pointers_to(command.words), variables = pointers_to(environment);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  hand_down(descriptors, actions);

  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const int error =
      posix_spawnp(&id, words.front(), &actions, &attributes, words.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/// The child stays a zombie, so that its ID, which is also its group's, is not given to another.
std::optional<ChildProcess::Ending> look_at(pid_t id, int options) {
  siginfo_t info{};
  while (waitid(P_PID, id, &info, WEXITED | WNOWAIT | options) != 0) {
    if (errno != EINTR) return {{false, "ended"}};
  }
  if (info.si_pid == 0) return std::nullopt;
  if (info.si_code == CLD_EXITED)
    return {{info.si_status == 0, "exited with status " + std::to_string(info.si_status)}};
  const char* name = sigabbrev_np(info.si_status);
  return {{false, name != nullptr ? std::string("was killed by SIG") + name : "was killed"}};
}

}  // namespace

ChildProcess::ChildProcess(const Command& command, std::span<const SocketHandle> sockets) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  const auto [childs_end, own_end] = ends;
  std::vector<int> descriptors(sockets.begin(), sockets.end());
  descriptors.push_back(childs_end);
  if (const int error = spawn(command, descriptors, id_); error != 0) {
    close(childs_end);
    close(own_end);
    throw std::system_error(error, std::generic_category(),
                            "cannot run '" + command.words.front() + "'");
  }
  // When the pipe's other end closes, the system signals the child's whole group. PDEATHSIG would
  // reach the child alone, and at the end of this thread rather than of the process.
  fcntl(childs_end, F_SETOWN, -id_);
  fcntl(childs_end, F_SETSIG, SIGKILL);
  fcntl(childs_end, F_SETFL, O_ASYNC);
  close(childs_end);
  lifeline_ = own_end;
}

ChildProcess::~ChildProcess() {
  kill();
  wait();
  close(lifeline_);
  waitpid(id_, nullptr, 0);
}

void ChildProcess::kill() const { killpg(id_, SIGKILL); }

std::optional<ChildProcess::Ending> ChildProcess::ending() const { return look_at(id_, WNOHANG); }

ChildProcess::Ending ChildProcess::wait() const { return look_at(id_, 0).value(); }

size_t ChildProcess::resident_bytes() const {
  size_t mapped_pages = 0, resident_pages = 0;
  std::ifstream("/proc/" + std::to_string(id_) + "/statm") >> mapped_pages >> resident_pages;
  return resident_pages * page_size();
}

}  // namespace headrace::os
