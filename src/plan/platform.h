// One kind of device, such as the CPU or CUDA: all that the runtime asks of it outside a model.
// runtime/devices.cpp lists the kinds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/system.h"
#include "plan/backend.h"

namespace headrace::plan {

/// Any thread may use one. It is never destroyed, since models and tensors may be used during exit.
/// `index` numbers the devices of its kind.
class Platform : public Interface {
 public:
  /// Adds the devices and libraries found, or why there are none. It opens no device.
  virtual void describe(SystemInfo& info) const = 0;
  /// Whether a session that names no device may take the first of this kind.
  virtual bool may_be_default() const = 0;
  /// Why it may not, if the machine has such a device and its user would expect it to; else empty.
  virtual std::string why_passed_over() const { return {}; }
  /// Throws why the device can run nothing.
  virtual void check_health(int index) const = 0;

  /// `options` has a thread pool.
  virtual std::unique_ptr<Backend> make_backend(int index, const SessionOptions& options) const = 0;

  // As their namesakes in headrace/system.h.
  virtual Tensor allocate(int index, DType dtype, std::vector<int64_t> shape) const = 0;
  virtual Tensor allocate_pinned(int index, DType dtype, std::vector<int64_t> shape) const = 0;
  virtual Tensor open_shared_memory(int index, std::span<const std::byte> handle,
                                    size_t bytes) const = 0;
  virtual void synchronize(int index, std::optional<Stream> stream) const = 0;

  /// Copies and waits. The tensors have one type and size, and each is on the host or on a device
  /// of this kind.
  virtual void copy(const Tensor& source, const Tensor& target) const = 0;

  /// Throws if only this thread can enqueue on `stream`.
  virtual void require_usable_elsewhere(int /*index*/, Stream /*stream*/) const {}

  /// Names a span of this thread's time for the vendor's profiler, if one is attached. Spans nest.
  virtual void begin_trace_range(const char* /*name*/) const {}
  virtual void end_trace_range() const {}
};

}  // namespace headrace::plan
