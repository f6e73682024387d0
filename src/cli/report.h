#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <functional>
#include "encoding/json_writer.h"
#include "headrace/session.h"
#include "inputs.h"

// The parts of their output that commands have in common.
namespace headrace::cli {

/// As valid UTF-8, with control characters other than line ends spelled as in JSON.
std::string for_terminal(std::string_view text);

using Table = std::vector<std::vector<std::string>>;

/// Lines with the columns aligned.
std::string format_table(const Table& rows);

/// Such as "[1, 128]".
std::string format_shape(std::span<const int64_t> shape);
std::string format_list(const std::vector<std::string>& items);

/// Such as "1.5 MiB".
std::string format_bytes(size_t bytes);

/// The inputs of a call, and whether each was read or generated.
Table input_rows(const NamedTensors& tensors, const Inputs& inputs);
/// What `--json` prints: one object, on one line.
std::string json_line(const std::function<void(JsonWriter&)>& write_fields);

void write_inputs(JsonWriter& json, const NamedTensors& tensors, const Inputs& inputs);

void write_type_and_shape(JsonWriter& json, DType dtype, std::span<const int64_t> shape);

}  // namespace headrace::cli
