#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "encoding/json_writer.h"
#include "model/request.h"
#include "model/tensors.h"
#include "support/json_reader.h"

/// The messages between the server and a Python process. python/backend/headrace_backend/link.py
/// describes their form, and is their other end.
namespace headrace::server::python {

/// What each message starts with.
struct Prefix {
  uint64_t head_bytes, body_bytes;
};

/// GPU tensors stay in the server, and a Python process knows them by number.
class GpuTensors {
 public:
  uint64_t add(Tensor tensor);
  Tensor find(uint64_t number) const;
  void remove(uint64_t number);

 private:
  mutable std::mutex mutex_;
  uint64_t last_ = 0;
  std::map<uint64_t, Tensor> tensors_;
};

class Outgoing {
 public:
  /// `write_fields` is given the message, and writes the members of its head.
  template <class WriteFields>
  static Payload make(std::string_view op, const WriteFields& write_fields) {
    Outgoing message;
    message.json.object([&] {
      message.json.key("op").value(op);
      write_fields(message);
    });
    return message.finish();
  }

  /// A tensor on a GPU is copied to the host unless `gpu_tensors` is given.
  void write_tensor(std::string_view name, const Tensor& tensor, GpuTensors* gpu_tensors);
  void write_tensors(const NamedTensors& tensors, GpuTensors* gpu_tensors);
  /// As the member `error`.
  void write_failure(const Failure& failure);
  /// As the member `parameters`, unless there are none.
  void write_parameters(const Parameters& parameters);

  JsonWriter json;

 private:
  Payload finish();

  Payload pieces_ = Payload(1);
};

class Incoming {
 public:
  Incoming(std::string_view head, std::string_view body) : head_(std::string(head)), body_(body) {}

  const Json& head() const { return head_.root(); }
  std::string_view op() const;

  NamedTensors read_tensors(const Json& tensors, const GpuTensors& gpu_tensors) const;

 private:
  const JsonBody head_;
  const std::string_view body_;
};

/// The member `error` of `owner`, if it has one.
std::optional<Failure> read_failure(const Json& owner);

// Each refuses an object without such a member.
std::string string_in(const Json& object, const char* key);
uint64_t number_in(const Json& object, const char* key);
bool flag_in(const Json& object, const char* key);

/// The bits of a request's `flags`.
constexpr uint64_t kSequenceStart = 1, kSequenceEnd = 2;

}  // namespace headrace::server::python
