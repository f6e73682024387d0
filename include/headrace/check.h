#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "headrace/session.h"

namespace headrace {

struct CheckOptions {
  /// How the model under test runs.
  SessionOptions session = {};
  /// The error that a value may have. Unset: chosen by the precision that the model runs in.
  std::optional<double> tolerance = std::nullopt;
  /// The model that the reference runs, if not the same one: the original of a converted model.
  /// Values are then paired by name.
  std::filesystem::path original = {};
};

struct CheckReport {
  struct Difference {
    std::string value;
    std::string node;     ///< The one that gives the value.
    double absolute = 0;  ///< The largest for any element. Infinite where numbers cannot tell it.
    double error = 0;     ///< That, over the largest finite magnitude of the reference's value.
  };

  Device device;
  double tolerance = 0;
  std::vector<Difference> outputs;
  /// If an output's error is above the tolerance, the first value in running order whose is.
  std::optional<Difference> first;
  /// `first` is itself right, and the outputs are wrong only while it is fused with other nodes.
  bool only_when_fused = false;
};

/// Runs a model as `options` say and on the reference, and finds where the two part.
HEADRACE_API CheckReport check(const std::filesystem::path& model, const NamedTensors& inputs,
                               const CheckOptions& options = {});

}  // namespace headrace
