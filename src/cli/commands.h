#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "headrace/check.h"

namespace headrace::cli {

/// What the command line says about a model and the call to make on it.
struct ModelArguments {
  std::filesystem::path model;
  // The real shapes follow at once, so there is nothing to gain from compiling on a guess.
  SessionOptions options{.compile_ahead = false};
  std::vector<std::string> files;   ///< Each FILE or NAME=FILE.
  std::vector<std::string> shapes;  ///< Each like NAME=1x128.
};

struct BenchOptions {
  double seconds = 2;
  int runs = 0;  ///< If positive, replaces `seconds`.
  int warmup = 5;
  bool on_device = false;
};

struct ProfileOptions {
  int runs = 20;
  int top = 15;
  std::filesystem::path trace;
  std::filesystem::path html;
};

struct CompareOptions {
  double seconds = 2;
  std::optional<double> tolerance;  ///< Unset: chosen by the precision.
};

enum class Format : bool { text, json };

// Each command returns what it has to print, and throws if it fails.
std::string run(const ModelArguments& arguments, const std::filesystem::path& save_to,
                Format format);
std::string bench(const ModelArguments& arguments, const BenchOptions& options, Format format);
std::string profile(const ModelArguments& arguments, const ProfileOptions& options, Format format);
std::string inspect(const ModelArguments& arguments, Format format);
std::string info(Format format);

struct Checked {
  std::string report;
  bool agrees;
};
Checked check(const ModelArguments& arguments, CheckOptions options, Format format);

/// Becomes the process that prints the comparison, or throws.
[[noreturn]] void compare(const ModelArguments& arguments, const CompareOptions& options,
                          Format format);

/// Becomes `command`, with headrace in the place of ONNX Runtime. Returns the exit status if it
/// cannot.
int exec(const std::vector<std::string>& command);

/// Where the stand-ins for ONNX Runtime lie, beside headrace's own library.
std::filesystem::path ort_folder();

}  // namespace headrace::cli
