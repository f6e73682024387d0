#pragma once

#include "commands.h"
#include "headrace/error.h"

namespace headrace::cli {

/// The inputs that the arguments describe, before any is generated.
struct Inputs {
  NamedTensors from_files;
  NamedShapes shapes;                ///< Of every input, whether read or to be generated.
  std::vector<std::string> guessed;  ///< The inputs with a size that nothing settled.
};

/// Reads the named files and settles the shapes of the other inputs. A free axis that no
/// `--shape` covers takes the size given elsewhere to an axis of the same name, or else a guess.
/// Once files are given, only inputs with a `--shape` are generated: a forgotten one is an error.
Inputs describe_inputs(const Session& session, const ModelArguments& arguments);

/// The inputs from files, and generated ones for the rest.
NamedTensors make_tensors(const Session& session, const Inputs& inputs);

/// A further line with the `--shape` options that would replace the guesses, if there are any.
std::string shape_advice(const Inputs& inputs);

/// Adds that to an error of the model's.
Error with_shape_advice(const Error& error, const Inputs& inputs);

/// Returns `call()`, which gives the model these inputs for the first time.
template <class Call>
auto advising_on_shapes(const Inputs& inputs, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    throw with_shape_advice(error, inputs);
  }
}

}  // namespace headrace::cli
