#include "support/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <span>
#include <system_error>

#include "support/failure.h"
#include "support/json_writer.h"

namespace headrace::server {
namespace {

constexpr std::array<std::string_view, 3> kFormatNames = {"default", "ISO8601", "json"};

std::string timestamp(LogFormat format) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm parts{};
  gmtime_r(&now.tv_sec, &parts);
  const bool brief = format == LogFormat::standard;
  std::array<char, 32> seconds{};
  std::strftime(seconds.data(), seconds.size(), brief ? "%m%d %T" : "%FT%T", &parts);
  return text("{}.{:06}{}", seconds.data(), now.tv_nsec / 1000, brief ? "" : "Z");
}

/// Escapes what could forge a line or drive a terminal.
std::string printable(std::string_view message) {
  std::string result;
  for (const char letter : as_utf8(message)) {
    const auto byte = static_cast<uint8_t>(letter);
    const bool is_c1_control = byte >= 0x80 && byte < 0xA0 && result.ends_with('\xC2');
    if (is_c1_control) result.pop_back();
    if (byte < 0x20 || byte == 0x7F || is_c1_control) {
      result += text("\\x{:02x}", byte);
    } else {
      result += letter;
    }
  }
  return result;
}

std::string json_record(std::string_view level, std::string_view message,
                        std::span<const std::string> keys = {},
                        std::span<const std::string> values = {}) {
  JsonWriter json;
  json.object([&] {
    json.key("time").value(timestamp(LogFormat::json));
    json.key("level").value(level);
    json.key("message").value(message);
    for (size_t i = 0; i < keys.size(); ++i) json.key(lower_case(keys[i])).value(values[i]);
  });
  return json.finish() + '\n';
}

std::string aligned(const std::vector<Log::Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Log::Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], printable(row[i]).size());
    }
  }
  std::string lines = "\n";
  for (const Log::Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) lines += text("  {:{}}", printable(row[i]), widths[i]);
    lines += '\n';
  }
  return lines + '\n';
}

}  // namespace

Log::Log(const LogSettings& settings) : settings_(settings), verbose_(settings.verbosity > 0) {
  if (settings.file.empty()) return;
  file_.reset(std::fopen(settings.file.c_str(), "ae"));
  if (!file_) {
    reject("cannot open the log file {}: {}", quote(settings.file),
           std::generic_category().message(errno));
  }
}

void Log::write(bool LogSettings::* enabled, std::string_view level, std::string_view message) {
  const std::scoped_lock lock(mutex_);
  if (!(settings_.*enabled)) return;
  if (settings_.format == LogFormat::json) return emit(json_record(level, message));
  const char initial = static_cast<char>(level.front() - 'a' + 'A');
  const std::string time = timestamp(settings_.format);
  const std::string prefix =
      settings_.format == LogFormat::standard ? initial + time : time + ' ' + initial;
  emit(text("{} {}] {}\n", prefix, getpid(), printable(message)));
}

void Log::table(const std::vector<Row>& rows) {
  const std::scoped_lock lock(mutex_);
  if (!settings_.info) return;
  if (settings_.format != LogFormat::json) return emit(aligned(rows));
  for (const Row& row : std::span(rows).subspan(1)) {
    emit(json_record("info", lower_case(rows.front().front()), rows.front(), row));
  }
}

void Log::emit(const std::string& lines) {
  FILE* const file = file_ ? file_.get() : stderr;
  std::fwrite(lines.data(), 1, lines.size(), file);
  std::fflush(file);
}

LogSettings Log::settings() const {
  const std::scoped_lock lock(mutex_);
  return settings_;
}

void Log::change(const LogSettings& settings) {
  const std::scoped_lock lock(mutex_);
  settings_ = settings;
  verbose_ = settings.verbosity > 0;
}

std::string_view name_of(LogFormat format) { return kFormatNames[static_cast<size_t>(format)]; }

LogFormat parse_log_format(std::string_view name) {
  for (size_t i = 0; i < kFormatNames.size(); ++i) {
    if (lower_case(kFormatNames[i]) == lower_case(name)) return static_cast<LogFormat>(i);
  }
  reject("the log format {} is not default, ISO8601 or json", quote(name));
}

}  // namespace headrace::server
