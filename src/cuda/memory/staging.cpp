#include "cuda/memory/staging.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "base/fail.h"
#include "base/memory.h"
#include "cuda/memory/pinned.h"
#include "plan/plan.h"

namespace headrace::cuda {
namespace {

/// The downloads that a stream will write to host tensors, which a later call may be given at once.
struct Deliveries {
  std::mutex mutex;
  std::vector<const Staging*> pending;
};

Deliveries& deliveries() {
  static Deliveries& all = *new Deliveries;
  return all;
}

struct AddressOwner {
  CUmemorytype type{};  ///< 0 for memory that CUDA does not know.
  int device = -1;
  unsigned is_managed = 0;
};

AddressOwner owner_of(CUdeviceptr address) {
  AddressOwner owner;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                        CU_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, 3> answers{&owner.type, &owner.device, &owner.is_managed};
  check(driver().cuPointerGetAttributes(attributes.size(), attributes.data(), answers.data(),
                                        address),
        "look up an address");
  return owner;
}

}  // namespace

Residence residence_of(const Gpu& gpu, const Tensor& tensor) {
  const CUdeviceptr first = device_pointer(tensor.data());
  const CUdeviceptr last = first + tensor.byte_count() - 1;
  const AddressOwner owner = owner_of(first);
  const bool is_on_a_gpu = owner.type == CU_MEMORYTYPE_DEVICE && owner.is_managed == 0;
  const bool is_known = owner.type != 0 && owner_of(last).type == owner.type;
  if (tensor.device() == Device::cpu()) {
    if (!is_on_a_gpu) return is_known ? Residence::pinned : Residence::pageable;
  } else if (is_known && (!is_on_a_gpu || owner.device == gpu.device().index)) {
    return Residence::device;
  }
  fail(
      ErrorKind::invalid_argument,
      "a {} {} tensor is said to be on {}, but the {} bytes at {:#x} are not memory of that device",
      tensor.dtype(), tensor.shape(), tensor.device(), tensor.byte_count(), first);
}

Staging::~Staging() {
  if (!is_listed_) return;
  const std::scoped_lock lock(deliveries().mutex);
  std::erase(deliveries().pending, this);
}

size_t Staging::add(const Tensor& tensor) {
  tensors_.push_back({tensor, bytes_});
  bytes_ += round_up(tensor.byte_count(), plan::kArenaAlignment);
  return tensors_.back().offset;
}

void Staging::upload(const Gpu& gpu, CUdeviceptr target, CUstream stream, bool is_captured) {
  block_ = allocate_pinned(gpu, bytes_);
  size_t sent = 0;
  const auto send_up_to = [&](size_t end) {
    check(driver().cuMemcpyHtoDAsync(target + sent, staged(sent), end - sent, stream),
          "copy a tensor");
    sent = end;
  };
  const size_t end = tensors_.back().offset + tensors_.back().tensor.byte_count();
  const bool defers_any = is_captured ? defer_all() : defer_undelivered();
  if (defers_any) {
    gather(/*deferred=*/false);
    const auto gather_the_rest = [](void* self) {
      static_cast<Staging*>(self)->gather(/*deferred=*/true);
    };
    check(driver().cuLaunchHostFunc(stream, gather_the_rest, this), "copy a tensor");
    send_up_to(end);
    return;
  }
  // One slice crosses the bus while the next is being staged.
  constexpr size_t kSliceBytes = size_t{1} << 20;
  for (const auto& [tensor, offset, is_deferred] : tensors_) {
    for (size_t done = 0; done < tensor.byte_count(); done += kSliceBytes) {
      if (offset + done >= sent + kSliceBytes) send_up_to(offset + done);
      std::memcpy(staged(offset + done), static_cast<const std::byte*>(tensor.data()) + done,
                  std::min(kSliceBytes, tensor.byte_count() - done));
    }
  }
  send_up_to(end);
}

void Staging::download(const Gpu& gpu, CUdeviceptr source, CUstream stream) {
  block_ = allocate_pinned(gpu, bytes_);
  const size_t end = tensors_.back().offset + tensors_.back().tensor.byte_count();
  check(driver().cuMemcpyDtoHAsync(block_.get(), source, end, stream), "copy a tensor");
}

void Staging::deliver() const {
  for (const StagedTensor& item : tensors_)
    std::memcpy(item.tensor.data(), staged(item.offset), item.tensor.byte_count());
}

void Staging::deliver_in_order(CUstream stream) {
  {
    const std::scoped_lock lock(deliveries().mutex);
    deliveries().pending.push_back(this);
    is_listed_ = true;
  }
  const auto deliver = [](void* erased) {
    const auto* self = static_cast<const Staging*>(erased);
    self->deliver();
    const std::scoped_lock lock(deliveries().mutex);
    std::erase(deliveries().pending, self);
  };
  check(driver().cuLaunchHostFunc(stream, deliver, this), "copy a tensor");
}

bool Staging::defer_all() {
  for (StagedTensor& item : tensors_) item.is_deferred = true;
  return true;
}

bool Staging::defer_undelivered() {
  const std::scoped_lock lock(deliveries().mutex);
  for (const Staging* delivery : deliveries().pending) {
    for (const StagedTensor& written : delivery->tensors_) {
      for (StagedTensor& read : tensors_) read.is_deferred |= overlap(read.tensor, written.tensor);
    }
  }
  return std::ranges::any_of(tensors_, &StagedTensor::is_deferred);
}

void Staging::gather(bool deferred) const {
  for (const auto& [tensor, offset, is_deferred] : tensors_) {
    if (is_deferred == deferred) std::memcpy(staged(offset), tensor.data(), tensor.byte_count());
  }
}

}  // namespace headrace::cuda
