#include <CLI/CLI.hpp>
#include <charconv>
#include <iostream>
#include <limits>

#include "commands.h"
#include "reject.h"
#include "report.h"
#include "serve_flags.h"

namespace headrace::cli {
namespace {

constexpr int kFailure = 1, kBadUsage = 2, kDiffers = 3;

Device parse_device(const std::string& text) {
  if (text == "cpu") return Device::cpu();
  const size_t colon = text.find(':');
  const std::string kind = text.substr(0, colon);
  int index = colon == std::string::npos ? 0 : -1;
  const char* const end = text.data() + text.size();
  if (index != 0 && std::from_chars(&text[colon + 1], end, index).ptr != end) index = -1;
  if (index >= 0 && kind == "cuda") return Device::cuda(index);
  if (index >= 0 && kind == "vulkan") return Device::vulkan(index);
  throw CLI::ValidationError("--device", "'" + text + "' is not cpu, cuda[:N] or vulkan[:N]");
}

CLI::Validator at_least(int lowest) {
  return CLI::Range(lowest, std::numeric_limits<int>::max()).description("");
}

CLI::App* add_model_command(CLI::App& app, const char* name, const char* summary,
                            ModelArguments& arguments) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("model", arguments.model, "An ONNX file")->required()->type_name("FILE");
  command
      ->add_option("inputs", arguments.files,
                   ".npy, .npz or .pb files, or NAME=FILE. With none, inputs are generated")
      ->type_name("FILE");
  command->add_option("--shape", arguments.shapes, "The shape of a generated input; repeatable")
      ->type_name("NAME=1x128")
      ->allow_extra_args(false);
  command
      ->add_option_function<std::string>(
          "--device",
          [&](const std::string& text) { arguments.options.device = parse_device(text); },
          "Default: the GPU if there is one")
      ->type_name("cpu|cuda[:N]|vulkan[:N]");
  command->add_option("--threads", arguments.options.threads, "CPU threads. Default: one a core")
      ->check(at_least(0));
  const auto set_precision = [&](const std::string& name) {
    if (name != "fp32") arguments.options.precision = name == "fp16" ? DType::f16 : DType::bf16;
  };
  command
      ->add_option_function<std::string>("--precision", set_precision,
                                         "Run a float32 model in a narrower type")
      ->check(CLI::IsMember({"fp32", "fp16", "bf16"}).description(""))
      ->type_name("fp32|fp16|bf16");
  return command;
}

CLI::Option* add_seconds(CLI::App& command, double& seconds) {
  return command.add_option("--seconds", seconds, "How long to measure")
      ->check(CLI::Range(0.0, 86400.0).description(""))
      ->capture_default_str();
}

void add_tolerance(CLI::App& command, std::optional<double>& tolerance) {
  command
      .add_option("--tolerance", tolerance,
                  "The error allowed, relative to a value's largest element")
      ->check(CLI::Range(0.0, std::numeric_limits<double>::max()).description(""));
}

void add_bench_options(CLI::App& command, BenchOptions& options) {
  CLI::Option* seconds = add_seconds(command, options.seconds);
  command.add_option("--runs", options.runs, "Measure this many calls instead")
      ->check(at_least(1))
      ->excludes(seconds);
  command.add_option("--warmup", options.warmup, "Calls to make before measuring")
      ->check(at_least(0))
      ->capture_default_str();
  command.add_flag("--on-device", options.on_device,
                   "Keep inputs and outputs on the GPU, so that no transfer is timed");
}

void add_check_options(CLI::App& command, ModelArguments& arguments, CheckOptions& options) {
  add_tolerance(command, options.tolerance);
  command
      .add_option("--original", options.original,
                  "Run this model as the reference, to check a conversion of it")
      ->type_name("FILE");
  command.add_flag_callback(
      "--no-tf32", [&] { arguments.options.use_tf32 = false; },
      "Multiply float32 at full precision on a GPU");
}

void add_profile_options(CLI::App& command, ProfileOptions& options) {
  command.add_option("--runs", options.runs, "Calls to measure")
      ->check(at_least(1))
      ->capture_default_str();
  command.add_option("--top", options.top, "Kinds of step to list")
      ->check(at_least(1))
      ->capture_default_str();
  command.add_option("--trace", options.trace, "Save a trace for Perfetto")->type_name("FILE");
  command.add_option("--html", options.html, "Save a report as one web page")->type_name("FILE");
}

/// What follows `exec` or `exec --`. Empty for any other line, such as `exec --help`.
std::vector<std::string> command_to_exec(const std::vector<std::string>& words) {
  if (words.size() < 2 || words[0] != "exec") return {};
  if (words[1] == "--") return {words.begin() + 2, words.end()};
  if (words[1].starts_with('-')) return {};
  return {words.begin() + 1, words.end()};
}

int dispatch(int argc, char** argv) {
  CLI::App app("Runs ONNX models on NVIDIA GPUs and CPUs.", "headrace");
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION);
  app.require_subcommand(0, 1);
  app.allow_windows_style_options(false);  // A path may start with a slash there too.

  ModelArguments arguments;
  std::filesystem::path save_to;
  BenchOptions bench_options;
  bool json = false;
  CLI::App* run_command = add_model_command(app, "run", "Run a model once", arguments);
  run_command->add_option("-o,--output", save_to, "Save the outputs as .npz, or the one as .npy")
      ->type_name("FILE");
  CLI::App* bench_command = add_model_command(app, "bench", "Time a model", arguments);
  add_bench_options(*bench_command, bench_options);
  ProfileOptions profile_options;
  CLI::App* profile_command =
      add_model_command(app, "profile", "Show where a model's time goes", arguments);
  add_profile_options(*profile_command, profile_options);
  CLI::App* inspect_command = add_model_command(
      app, "inspect", "Show inputs and outputs and, for a shape, kernels and memory", arguments);
  CheckOptions check_options;
  CLI::App* check_command = add_model_command(
      app, "check", "Compare a model's results with the reference's, node by node", arguments);
  add_check_options(*check_command, arguments, check_options);
  CompareOptions compare_options;
  CLI::App* compare_command = add_model_command(
      app, "compare", "Compare results, time and memory with the installed ONNX Runtime's",
      arguments);
  add_seconds(*compare_command, compare_options.seconds);
  add_tolerance(*compare_command, compare_options.tolerance);
  CLI::App* exec_command =
      app.add_subcommand("exec", "Run any command with headrace in the place of ONNX Runtime");
  exec_command->footer("For example: headrace exec -- python app.py --verbose");
  CLI::App* info_command = app.add_subcommand("info", "Show the devices and libraries found");
  for (CLI::App* command : {run_command, bench_command, profile_command, inspect_command,
                            check_command, compare_command, info_command}) {
    command->add_flag("--json", json, "Print JSON");
  }

#ifdef HEADRACE_SERVER
  add_serve_command(app);
#endif

  // The command's words bypass the parser, which would read some as its own.
  if (const std::vector<std::string> command = command_to_exec({argv + 1, argv + argc});
      !command.empty())
    return exec(command);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty() || *exec_command) {
    std::cerr << app.help();
    return kBadUsage;
  }

  const Format format = json ? Format::json : Format::text;
  if (*compare_command) compare(arguments, compare_options, format);
  Checked outcome{"", true};
  if (*run_command) outcome.report = run(arguments, save_to, format);
  if (*bench_command) outcome.report = bench(arguments, bench_options, format);
  if (*profile_command) outcome.report = profile(arguments, profile_options, format);
  if (*inspect_command) outcome.report = inspect(arguments, format);
  if (*info_command) outcome.report = info(format);
  if (*check_command) outcome = check(arguments, check_options, format);
  std::cout << for_terminal(outcome.report);
  if (!std::cout.flush()) reject("cannot write to the standard output");
  return outcome.agrees ? 0 : kDiffers;
}

}  // namespace
}  // namespace headrace::cli

int main(int argc, char** argv) {
  try {
    return headrace::cli::dispatch(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "headrace: there is not enough memory\n";
  } catch (const std::exception& error) {
    std::cerr << "headrace: " << headrace::cli::for_terminal(error.what()) << '\n';
  }
  return headrace::cli::kFailure;
}
