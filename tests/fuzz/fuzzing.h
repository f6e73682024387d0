// What the fuzz targets share. Each defines `fuzz`, and `make test-fuzz` runs them.
#pragma once

#include <filesystem>
#include <string_view>

namespace headrace::fuzzing {

/// Tries one input. It returns if that is used or clearly refused; anything else is a finding.
void fuzz(std::string_view input);

/// Ends the process, so that libFuzzer saves the input.
[[noreturn]] void report(std::string_view finding);

/// A folder of this process's own, which is removed when it exits.
const std::filesystem::path& scratch_folder();

/// Replaces a file of `scratch_folder()`, and returns its path.
std::filesystem::path write_scratch(std::string_view name, std::string_view bytes);

}  // namespace headrace::fuzzing
