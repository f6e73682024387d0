#pragma once

#include <mutex>
#include <optional>
#include <string_view>
#include <thread>

namespace headrace::cli {

/// One line on the standard error that says what is under way, and is wiped at the end. Nothing is
/// written unless that is a terminal, or for work that is soon over.
class Progress {
 public:
  /// A `stage`, such as "loading", must outlive this.
  explicit Progress(std::string_view stage);

  void begin(std::string_view stage);
  /// How much of the stage is done, from 0 to 1.
  void reach(double share);

 private:
  void draw_until(const std::stop_token& stop);

  std::mutex mutex_;
  std::string_view stage_;
  std::optional<double> share_;
  std::jthread drawer_;
};

}  // namespace headrace::cli
