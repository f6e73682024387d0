#pragma once

#include "encoding/json_writer.h"
#include "model/tensors.h"
#include "support/json_reader.h"

namespace headrace::server {

/// `data` holds the elements in row-major order, in arrays nested in any way.
Tensor read_json_tensor(const Json& data, DType dtype, Shape shape);

/// Writes the elements as one flat array.
void write_json_tensor(JsonWriter& json, const Tensor& tensor);

// In the generate routes, a single element may stand without an array, and is written so.
int64_t count_json_elements(const Json& data);
Tensor read_json_elements(const Json& data, DType dtype, Shape shape);
void write_json_elements(JsonWriter& json, const Tensor& tensor);

/// Refuses the 16-bit floats, as Triton does.
void require_json_form(DType dtype);

}  // namespace headrace::server
