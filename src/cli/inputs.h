#pragma once

#include "commands.h"

namespace headrace::cli {

/// The inputs that the arguments describe, before any is generated.
struct Inputs {
  NamedTensors from_files;
  NamedShapes shapes;  ///< Of every input, whether read or to be generated.
};

/// Reads the named files and settles the shapes of the other inputs. A free axis that no
/// `--shape` covers takes the size given elsewhere to an axis of the same name, or else 1.
/// Once files are given, only inputs with a `--shape` are generated: a forgotten one is an error.
Inputs describe_inputs(const Session& session, const ModelArguments& arguments);

/// The inputs from files, and generated ones for the rest.
NamedTensors make_tensors(const Session& session, const Inputs& inputs);

}  // namespace headrace::cli
