#include "base/os/exec.h"

#include <cstdio>
#include <cstdlib>

#include "base/os/windows/win32.h"

namespace headrace::os {
namespace {

/// As the C runtime reads it back: backslashes are doubled only before a quotation mark.
std::string quoted_word(const std::string& word) {
  if (!word.empty() && word.find_first_of(" \t\n\v\"") == std::string::npos) return word;
  std::string result = "\"";
  size_t backslashes = 0;
  for (const char letter : word) {
    if (letter == '"') result.append(backslashes + 1, '\\');
    backslashes = letter == '\\' ? backslashes + 1 : 0;
    result += letter;
  }
  return result.append(backslashes, '\\') + '"';
}

/// Its processes die with this one. Those that they start do not belong to it.
Handle make_job() {
  Handle job(CreateJobObjectW(nullptr, nullptr));
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
  SetInformationJobObject(job.get(), JobObjectExtendedLimitInformation, &limits, sizeof limits);
  return job;
}

}  // namespace

// A process cannot become another here, so it waits for the command and takes on its status.
ExecFailure replace_process(std::vector<std::string> command, const Environment& changes) {
  for (const auto& [name, value] : changes)
    SetEnvironmentVariableW(widen(name).c_str(), widen(value).c_str());
  std::wstring line;
  for (const std::string& word : command) line += widen(quoted_word(word)) + L' ';
  line.pop_back();

  std::fflush(nullptr);
  STARTUPINFOW start{};
  start.cb = sizeof start;
  start.dwFlags = STARTF_USESTDHANDLES;
  start.hStdInput = GetStdHandle(STD_INPUT_HANDLE);
  start.hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE);
  start.hStdError = GetStdHandle(STD_ERROR_HANDLE);
  PROCESS_INFORMATION child{};
  if (CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, CREATE_SUSPENDED, nullptr,
                     nullptr, &start, &child) == 0) {
    const DWORD error = GetLastError();
    return {message_for(error), error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND};
  }
  const Handle job = make_job();
  AssignProcessToJobObject(job.get(), child.hProcess);
  // The command gets Ctrl+C too, and decides what follows.
  SetConsoleCtrlHandler([](DWORD) { return TRUE; }, TRUE);
  ResumeThread(child.hThread);
  WaitForSingleObject(child.hProcess, INFINITE);
  DWORD status = EXIT_FAILURE;
  GetExitCodeProcess(child.hProcess, &status);
  std::_Exit(static_cast<int>(status));
}

}  // namespace headrace::os
