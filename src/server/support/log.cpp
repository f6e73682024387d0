#include "support/log.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <span>

#include <chrono>
#include "base/os/clock.h"
#include "base/os/error.h"
#include "base/os/file.h"
#include "base/os/process.h"
#include "encoding/json_writer.h"
#include "encoding/utf8.h"
#include "support/failure.h"

namespace headrace::server {
namespace {

constexpr std::array<std::string_view, 3> kFormatNames = {"default", "ISO8601", "json"};

std::string timestamp(LogFormat format) {
  using namespace std::chrono;
  const auto now = system_clock::now();
  const auto whole_seconds = floor<seconds>(now);
  const microseconds fraction = floor<microseconds>(now - whole_seconds);
  const std::tm parts = os::utc_calendar_time(system_clock::to_time_t(whole_seconds));
  const bool brief = format == LogFormat::standard;
  std::array<char, 32> date{};
  std::strftime(date.data(), date.size(), brief ? "%m%d %T" : "%FT%T", &parts);
  return text("{}.{:06}{}", date.data(), fraction.count(), brief ? "" : "Z");
}

/// Escapes what could forge a line or drive a terminal.
std::string printable(std::string_view message) {
  return escape_controls(message, [](uint8_t control) { return text("\\x{:02x}", control); });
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
  file_.reset(os::open_for_appending(settings.file));
  if (!file_) {
    reject("cannot open the log file {}: {}", quote(settings.file), os::last_error());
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
  emit(text("{} {}] {}\n", prefix, os::process_id(), printable(message)));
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
