#include "python/message.h"

#include <algorithm>
#include <array>

#include "model/parameters_json.h"

namespace headrace::server::python {
namespace {

/// By the codes of `TritonError`.
constexpr std::array kStatuses = {
    Status::internal,    Status::internal,    Status::not_found,      Status::invalid_argument,
    Status::unavailable, Status::unsupported, Status::already_exists, Status::cancelled,
};

}  // namespace

uint64_t GpuTensors::add(Tensor tensor) {
  const std::scoped_lock lock(mutex_);
  tensors_.emplace(++last_, std::move(tensor));
  return last_;
}

Tensor GpuTensors::find(uint64_t number) const {
  const std::scoped_lock lock(mutex_);
  return tensors_.at(number);
}

void GpuTensors::remove(uint64_t number) {
  const std::scoped_lock lock(mutex_);
  tensors_.erase(number);
}

void Outgoing::write_tensor(std::string_view name, const Tensor& tensor, GpuTensors* gpu_tensors) {
  const bool stays_on_gpu = gpu_tensors != nullptr && tensor.device().kind == Device::Kind::cuda &&
                            tensor.element_count() > 0;
  json.array([&] {
    json.value(name);
    json.value(wire_name(tensor.dtype()));
    json.values(tensor.shape());
    if (stays_on_gpu) {
      json.value(tensor.device().index);
      json.value(gpu_tensors->add(tensor));
    } else {
      json.value(pieces_.emplace_back(encode_tensor(tensor)).view.size());
    }
  });
}

void Outgoing::write_tensors(const NamedTensors& tensors, GpuTensors* gpu_tensors) {
  json.array([&] {
    for (const auto& [name, tensor] : tensors) write_tensor(name, tensor, gpu_tensors);
  });
}

void Outgoing::write_failure(const Failure& failure) {
  const auto found = std::ranges::find(kStatuses.begin() + 1, kStatuses.end(), failure.status);
  json.key("error").object([&] {
    json.key("code").value(found == kStatuses.end() ? 0 : found - kStatuses.begin());
    json.key("message").value(failure.message);
  });
}

void Outgoing::write_parameters(const Parameters& parameters) {
  if (parameters.empty()) return;
  json.key("parameters").object([&] { server::write_parameters(json, parameters); });
}

Payload Outgoing::finish() {
  std::string head = json.finish();
  const Prefix prefix{head.size(), total_size(pieces_)};
  head.insert(0, reinterpret_cast<const char*>(&prefix), sizeof prefix);
  pieces_.front() = Bytes::holding(std::move(head));
  return std::move(pieces_);
}

std::string_view Incoming::op() const { return as_string(require(head(), "op"), "op"); }

NamedTensors Incoming::read_tensors(const Json& tensors, const GpuTensors& gpu_tensors) const {
  NamedTensors read;
  for (const Json& tensor : as_array(tensors, "tensors")) {
    const Json::ConstArray fields = as_array(tensor, "a tensor");
    if (fields.Size() != 2 && fields.Size() != 5) reject("a tensor has {} fields", fields.Size());
    const std::string name(as_string(fields[0], "name"));
    if (fields.Size() == 2) {
      read.insert_or_assign(name, gpu_tensors.find(as_unsigned(fields[1], "number")));
      continue;
    }
    const std::string_view bytes =
        body_.substr(as_unsigned(fields[3], "offset"), as_unsigned(fields[4], "size"));
    const DType dtype = from_wire_name(as_string(fields[1], "datatype")).value();
    read.insert_or_assign(name, decode_tensor(dtype, read_shape(fields[2]), bytes));
  }
  return read;
}

std::optional<Failure> read_failure(const Json& owner) {
  const Json* error = find(owner, "error");
  if (error == nullptr) return std::nullopt;
  const uint64_t code = number_in(*error, "code");
  return Failure{kStatuses[code < kStatuses.size() ? code : 0], string_in(*error, "message")};
}

std::string string_in(const Json& object, const char* key) {
  return std::string(as_string(require(as_object(object, key), key), key));
}

uint64_t number_in(const Json& object, const char* key) {
  return as_unsigned(require(as_object(object, key), key), key);
}

bool flag_in(const Json& object, const char* key) {
  return as_bool(require(as_object(object, key), key), key);
}

}  // namespace headrace::server::python
