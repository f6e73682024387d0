#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>

#include "base/fail.h"
#include "base/memory.h"
#include "gpu/accelerator.h"

namespace headrace::test {

/// A GPU whose memory is the host's, and is counted. For one thread at a time.
class FakeAccelerator final : public gpu::Accelerator {
 public:
  Device device() const override { return Device::cuda(); }

  std::shared_ptr<void> allocate_private(size_t bytes) const override {
    return allocate(bytes, private_bytes);
  }
  std::shared_ptr<void> allocate_public(size_t bytes) const override {
    return allocate(bytes, public_bytes);
  }
  void upload(void* target, const Tensor& source) const override {
    std::memcpy(target, source.data(), source.byte_count());
  }
  void download(const Tensor& target, const void* source) const override {
    std::memcpy(target.data(), source, target.byte_count());
  }

  size_t capacity_bytes = SIZE_MAX;
  mutable size_t private_bytes = 0;
  mutable size_t public_bytes = 0;
  mutable size_t peak_bytes = 0;
  mutable int allocations = 0;

 private:
  std::shared_ptr<void> allocate(size_t bytes, size_t& held) const {
    const size_t total = private_bytes + public_bytes + bytes;
    if (total > capacity_bytes) fail(ErrorKind::out_of_memory, "the fake GPU is full");
    peak_bytes = std::max(peak_bytes, total);
    ++allocations;
    held += bytes;
    const std::shared_ptr<void> memory = allocate_host(bytes);
    return {memory.get(), [memory, bytes, &held](void*) { held -= bytes; }};
  }
};

}  // namespace headrace::test
