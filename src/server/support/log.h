#pragma once

#include <atomic>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "options.h"

namespace headrace::server {

/// One line for each event, whatever characters a message holds.
class Log {
 public:
  using Row = std::vector<std::string>;

  explicit Log(const LogSettings& settings);

  void info(std::string_view message) { write(&LogSettings::info, "info", message); }
  void warning(std::string_view message) { write(&LogSettings::warning, "warning", message); }
  void error(std::string_view message) { write(&LogSettings::error, "error", message); }

  /// Aligned columns under the first row; in JSON, a record for each further row.
  void table(const std::vector<Row>& rows);

  bool verbose() const { return verbose_; }

  LogSettings settings() const;
  /// The file stays the same.
  void change(const LogSettings& settings);

 private:
  void write(bool LogSettings::* enabled, std::string_view level, std::string_view message);
  void emit(const std::string& lines);

  mutable std::mutex mutex_;
  LogSettings settings_;
  std::atomic<bool> verbose_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
};

/// "default", "ISO8601" or "json".
std::string_view name_of(LogFormat format);
LogFormat parse_log_format(std::string_view name);

}  // namespace headrace::server
