// Statuses, the environment and its log, and the small helpers of the other files.
#include <algorithm>
#include <array>
#include <cstdio>

#include "api.h"

void OrtLogger::log(int severity, const std::string& location, const char* message) const {
  if (severity < least_severity) return;
  if (function != nullptr) {
    function(parameter, severity, "onnxruntime", id.c_str(), location.c_str(), message);
  } else {
    std::fprintf(stderr, "[%s %s] %s\n", id.c_str(), location.c_str(), message);
  }
}

namespace headrace::ort {
namespace {

constexpr std::array<std::pair<ErrorKind, ErrorCode>, 8> kCodes{{
    {ErrorKind::no_such_file, kNoSuchFile},
    {ErrorKind::not_onnx, kInvalidProtobuf},
    {ErrorKind::invalid_model, kInvalidGraph},
    {ErrorKind::unsupported, kNotImplemented},
    {ErrorKind::invalid_argument, kInvalidArgument},
    {ErrorKind::device, kProviderFailed},
    {ErrorKind::internal, kRuntimeException},
    {ErrorKind::cancelled, kFail},
}};

const char* or_empty(const char* text) { return text == nullptr ? "" : text; }

}  // namespace

void refuse(const std::string& message, ErrorKind kind) { throw Error(kind, message); }

OrtStatus* to_status(const std::exception_ptr& error) noexcept {
  try {
    std::rethrow_exception(error);
  } catch (const Error& ours) {
    const auto* found =
        std::ranges::find(kCodes, ours.kind(), &std::pair<ErrorKind, ErrorCode>::first);
    return api::CreateStatus(found == kCodes.end() ? kFail : found->second, ours.what());
  } catch (const std::exception& other) {
    return api::CreateStatus(kRuntimeException, other.what());
  } catch (...) {
    return api::CreateStatus(kRuntimeException, "an exception of an unknown type was thrown");
  }
}

void check(OrtStatus* status) {
  const std::unique_ptr<OrtStatus> owned(status);
  if (!owned || owned->code == 0) return;
  const auto* found =
      std::ranges::find(kCodes, owned->code, &std::pair<ErrorKind, ErrorCode>::second);
  refuse(owned->message, found == kCodes.end() ? ErrorKind::internal : found->first);
}

void write_text(std::string_view text, char* buffer, size_t& size) {
  const size_t room = std::exchange(size, text.size() + 1);
  if (buffer == nullptr) return;
  if (room < size)
    refuse("the buffer has " + std::to_string(room) + " bytes, not " + std::to_string(size));
  *std::ranges::copy(text, buffer).out = '\0';
}

OrtStatus* api::CreateStatus(int code, const char* message) {
  return new OrtStatus{code, or_empty(message)};
}
int api::GetErrorCode(const OrtStatus* status) { return status == nullptr ? 0 : status->code; }
const char* api::GetErrorMessage(const OrtStatus* status) {
  return status == nullptr ? "" : status->message.c_str();
}

const char* api::GetBuildInfoString() { return "headrace " HEADRACE_VERSION; }

void api::CreateEnv(int severity, const char* id, OrtEnv*& out) {
  CreateEnvWithCustomLogger(nullptr, nullptr, severity, id, out);
}

void api::CreateEnvWithCustomLogger(LogFunction function, void* parameter, int severity,
                                    const char* id, OrtEnv*& out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(function, parameter, severity, id, {}, out);
}

void api::CreateEnvWithGlobalThreadPools(int severity, const char* id,
                                         const OrtThreadingOptions& threading, OrtEnv*& out) {
  CreateEnvWithCustomLoggerAndGlobalThreadPools(nullptr, nullptr, severity, id, threading, out);
}

// A pool starts no thread until it is used.
void api::CreateEnvWithCustomLoggerAndGlobalThreadPools(LogFunction function, void* parameter,
                                                        int severity, const char* id,
                                                        const OrtThreadingOptions& threading,
                                                        OrtEnv*& out) {
  out = new OrtEnv{{severity, or_empty(id), function, parameter},
                   make_thread_pool(threading.threads)};
}

void api::UpdateEnvWithCustomLogLevel(OrtEnv& env, int severity) {
  env.logger.least_severity = severity;
}

void api::CreateThreadingOptions(OrtThreadingOptions*& out) { out = new OrtThreadingOptions; }
void api::SetGlobalIntraOpNumThreads(OrtThreadingOptions& options, int threads) {
  options.threads = threads;
}

void api::Logger_LogMessage(const OrtLogger& logger, int severity, Text message,
                            const PathChar* file, int line, const char* function) {
  const std::string name = file != nullptr ? std::filesystem::path(file).filename().string() : "";
  logger.log(severity, name + ':' + std::to_string(line) + ' ' + or_empty(function), message.chars);
}
void api::Logger_GetLoggingSeverityLevel(const OrtLogger& logger, int& out) {
  out = logger.least_severity;
}

void api::GetAvailableProviders(char**& names, int& count) {
  static const auto* const available = new std::vector(compat::available_providers());
  count = static_cast<int>(available->size());
  names = const_cast<char**>(available->data());
}
void api::ReleaseAvailableProviders(char** /*names*/, int /*count*/) {}

void api::CreateKeyValuePairs(OrtKeyValuePairs** out) { *out = new OrtKeyValuePairs; }

void api::AddKeyValuePair(OrtKeyValuePairs* pairs, const char* key, const char* value) {
  if (key != nullptr && *key != '\0' && value != nullptr) pairs->entries[key] = value;
}

const char* api::GetKeyValue(const OrtKeyValuePairs* pairs, const char* key) {
  const auto found = pairs->entries.find(or_empty(key));
  return found == pairs->entries.end() ? nullptr : found->second.c_str();
}

void api::GetKeyValuePairs(const OrtKeyValuePairs* pairs, const char* const** keys,
                           const char* const** values, size_t* count) {
  pairs->keys.clear();
  pairs->values.clear();
  for (const auto& [key, value] : pairs->entries) {
    pairs->keys.push_back(key.c_str());
    pairs->values.push_back(value.c_str());
  }
  *keys = pairs->keys.data();
  *values = pairs->values.data();
  *count = pairs->entries.size();
}

void api::RemoveKeyValuePair(OrtKeyValuePairs* pairs, const char* key) {
  pairs->entries.erase(or_empty(key));
}

}  // namespace headrace::ort
