#include "protocol/shared_memory.h"

#include <climits>
#include <system_error>
#include <utility>

#include "base/os/shared_memory.h"
#include "encoding/utf8.h"
#include "headrace/system.h"
#include "support/failure.h"

namespace headrace::server {
namespace {

bool lies_within(uint64_t offset, uint64_t size, uint64_t whole) {
  return offset <= whole && size <= whole - offset;
}

class SystemRegion final : public Region {
 public:
  /// Sets `error` if the memory cannot be opened.
  SystemRegion(const Description& wanted, std::error_code& error)
      : Region(wanted), memory_(wanted.key, error) {}

  void require_whole() const {
    const Description& region = description();
    const uint64_t whole = memory_.size();
    if (!lies_within(region.offset, region.size, whole)) {
      reject("region {} is {} bytes from offset {}, but the shared memory {} has {}",
             quote(region.name), region.size, region.offset, quote(region.key), whole);
    }
  }

  Tensor read(uint64_t offset, uint64_t size, DType dtype, Shape shape) const override {
    // Strings and booleans need decoding; the rest is read straight into place.
    if (dtype == DType::string || dtype == DType::boolean) {
      std::string bytes(size, '\0');
      read_into(bytes.data(), offset, size);
      return decode_tensor(dtype, std::move(shape), bytes);
    }
    Tensor tensor(dtype, std::move(shape));
    read_into(tensor.data(), offset, size);
    return tensor;
  }

  void write(uint64_t offset, const Tensor& plain) const override {
    require_whole();
    const Tensor source = on_host(plain);
    const std::span bytes(static_cast<const std::byte*>(source.data()), source.byte_count());
    check(memory_.write(description().offset + offset, bytes));
  }

 private:
  void read_into(void* target, uint64_t offset, uint64_t size) const {
    check(memory_.read(description().offset + offset, {static_cast<std::byte*>(target), size}));
  }

  void check(std::error_code error) const {
    if (!error) return;
    require_whole();
    refuse(Status::internal, "cannot use region {}: {}", quote(description().name),
           error.message());
  }

  const os::SharedMemoryObject memory_;
};

class CudaRegion final : public Region {
 public:
  CudaRegion(const Description& wanted, std::string_view handle)
      : Region(wanted),
        memory_(std::make_shared<Tensor>(open_shared_gpu_memory(
            std::as_bytes(std::span(handle)), wanted.size, wanted.device.index))) {}

  Tensor read(uint64_t offset, uint64_t size, DType dtype, Shape shape) const override {
    if (is_plain(dtype) && offset % size_of(dtype) == 0)
      return view(offset, dtype, std::move(shape));
    const Bytes bytes = encode_tensor(view(offset, DType::u8, {static_cast<int64_t>(size)}));
    return decode_tensor(dtype, std::move(shape), bytes.view);
  }

  void write(uint64_t offset, const Tensor& plain) const override {
    if (plain.byte_count() > 0) copy(plain, view(offset, plain.dtype(), plain.shape()));
  }

 private:
  Tensor view(uint64_t offset, DType dtype, Shape shape) const {
    return {dtype, std::move(shape), static_cast<char*>(memory_->data()) + offset,
            memory_->device(), memory_};
  }

  const std::shared_ptr<Tensor> memory_;
};

}  // namespace

Tensor SharedRange::read(DType dtype, Shape shape) const {
  if (is_plain(dtype)) require_byte_count(dtype, shape, size);
  return region->read(offset, size, dtype, std::move(shape));
}

void SharedRange::write(const Tensor& tensor) const {
  if (!is_plain(tensor.dtype())) {
    const Bytes bytes = encode_tensor(tensor);
    return write(decode_tensor(DType::u8, {std::ssize(bytes.view)}, bytes.view));
  }
  if (tensor.byte_count() > size) {
    reject("it takes {} bytes, but was given {} of region {}", tensor.byte_count(), size,
           quote(region->description().name));
  }
  region->write(offset, tensor);
}

void SharedMemory::require_allowed() const {
  if (!allowed_) reject("shared memory is off; --allow-client-shm=true turns it on");
}

void SharedMemory::require_vacant(const std::string& name) const {
  require_allowed();
  if (name.empty() || !is_utf8(name)) reject("a region needs a name, in UTF-8");
  if (regions_.contains(name)) {
    refuse(Status::already_exists, "region {} is already registered", quote(name));
  }
  if (regions_.size() >= kMostRegions) {
    refuse(Status::unavailable, "{} regions are registered, which is the limit", kMostRegions);
  }
}

void SharedMemory::register_system(const std::string& name, const std::string& key, uint64_t offset,
                                   uint64_t size) {
  const std::scoped_lock lock(mutex_);
  require_vacant(name);
  const Region::Description wanted{name, Device::cpu(), size, key, offset};
  std::error_code error;
  const auto region = std::make_shared<SystemRegion>(wanted, error);
  if (error) reject("cannot open the shared memory {}: {}", quote(key), error.message());
  region->require_whole();
  regions_.emplace(name, region);
}

void SharedMemory::register_cuda(const std::string& name, std::string_view handle, int64_t gpu,
                                 uint64_t size) {
  const std::scoped_lock lock(mutex_);
  require_vacant(name);
  if (gpu < 0 || gpu > INT_MAX) reject("there is no GPU {}", gpu);
  try {
    const Region::Description wanted{name, Device::cuda(static_cast<int>(gpu)), size};
    regions_.emplace(name, std::make_shared<CudaRegion>(wanted, handle));
  } catch (const Error& error) {
    reject("cannot open the CUDA memory of region {}: {}", quote(name), error.what());
  }
}

void SharedMemory::unregister(Device::Kind kind, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(regions_, [&](const auto& named) {
    return named.second->description().device.kind == kind && (name.empty() || named.first == name);
  });
}

std::vector<Region::Description> SharedMemory::describe(Device::Kind kind,
                                                        const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Region::Description> found;
  for (const auto& [key, region] : regions_) {
    if (region->description().device.kind == kind && (name.empty() || key == name)) {
      found.push_back(region->description());
    }
  }
  if (found.empty() && !name.empty()) refuse(Status::not_found, "unknown region {}", quote(name));
  return found;
}

SharedRange SharedMemory::range(const std::string& name, uint64_t offset, uint64_t size) const {
  require_allowed();
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find(name);
  if (found == regions_.end()) refuse(Status::not_found, "unknown region {}", quote(name));
  const uint64_t whole = found->second->description().size;
  if (!lies_within(offset, size, whole)) {
    reject("{} bytes from offset {} lie outside region {}, which has {}", size, offset, quote(name),
           whole);
  }
  return {found->second, offset, size};
}

}  // namespace headrace::server
