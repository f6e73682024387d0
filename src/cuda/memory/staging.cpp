#include "cuda/memory/staging.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "base/fail.h"
#include "base/memory.h"
#include "cuda/memory/pinned.h"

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

constexpr size_t kSliceBytes = gpu::HostBundle::kSliceBytes;
constexpr size_t kRingSlices = gpu::HostBundle::kRingSlices;

/// Marks when the bus has done with each slice of a ring.
class RingEvents {
 public:
  RingEvents(const Gpu& gpu, CUstream stream) : gpu_(gpu), stream_(stream) {}

  void record(size_t slice) {
    Owned<CUevent>& event = events_.at(slice % kRingSlices);
    if (!event) event = gpu_.make_event();
    check(driver().cuEventRecord(event.get(), stream_), "copy a tensor");
  }

  void wait(size_t slice) const {
    check(driver().cuEventSynchronize(events_.at(slice % kRingSlices).get()), "run the model");
  }

 private:
  const Gpu& gpu_;
  CUstream stream_;
  std::array<Owned<CUevent>, kRingSlices> events_;
};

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

void Staging::upload(const Gpu& gpu, CUdeviceptr target, CUstream stream, Patience patience) {
  const bool defers_any = patience == Patience::captured ? defer_all() : defer_undelivered();
  const bool reuses_slices = !defers_any && patience == Patience::waits;
  const size_t ring_bytes = reuses_slices
                                ? std::min(bundle_.padded_bytes(), kRingSlices * kSliceBytes)
                                : bundle_.padded_bytes();
  block_ = allocate_pinned(gpu, ring_bytes);
  if (defers_any) {
    gather(/*deferred=*/false);
    const auto gather_the_rest = [](void* self) {
      static_cast<Staging*>(self)->gather(/*deferred=*/true);
    };
    check(driver().cuLaunchHostFunc(stream, gather_the_rest, this), "copy a tensor");
    check(driver().cuMemcpyHtoDAsync(target, staged(0), bundle_.bytes(), stream), "copy a tensor");
    return;
  }
  RingEvents events(gpu, stream);
  for (size_t begin = 0; begin < bundle_.bytes(); begin += kSliceBytes) {
    const size_t bytes = std::min(kSliceBytes, bundle_.bytes() - begin);
    std::byte* slice = staged(begin % ring_bytes);
    if (begin >= ring_bytes) events.wait(begin / kSliceBytes);
    bundle_.pack(begin, {slice, bytes});
    check(driver().cuMemcpyHtoDAsync(target + begin, slice, bytes, stream), "copy a tensor");
    if (begin + ring_bytes < bundle_.bytes()) events.record(begin / kSliceBytes);
  }
}

void Staging::download_and_deliver(const Gpu& gpu, CUdeviceptr source, CUstream stream) {
  const size_t ring_bytes = std::min(bundle_.padded_bytes(), kRingSlices * kSliceBytes);
  block_ = allocate_pinned(gpu, ring_bytes);
  RingEvents events(gpu, stream);
  size_t fetched = 0;
  for (size_t begin = 0; begin < bundle_.bytes(); begin += kSliceBytes) {
    for (; fetched < std::min(begin + ring_bytes, bundle_.bytes()); fetched += kSliceBytes) {
      check(driver().cuMemcpyDtoHAsync(staged(fetched % ring_bytes), source + fetched,
                                       std::min(kSliceBytes, bundle_.bytes() - fetched), stream),
            "copy a tensor");
      events.record(fetched / kSliceBytes);
    }
    events.wait(begin / kSliceBytes);
    bundle_.unpack(begin,
                   {staged(begin % ring_bytes), std::min(kSliceBytes, bundle_.bytes() - begin)});
  }
}

void Staging::download(const Gpu& gpu, CUdeviceptr source, CUstream stream) {
  block_ = allocate_pinned(gpu, bundle_.padded_bytes());
  check(driver().cuMemcpyDtoHAsync(block_.get(), source, bundle_.bytes(), stream), "copy a tensor");
}

void Staging::deliver() const { bundle_.unpack(0, {staged(0), bundle_.bytes()}); }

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
  is_deferred_.assign(is_deferred_.size(), true);
  return true;
}

bool Staging::defer_undelivered() {
  bool defers_any = false;
  const std::scoped_lock lock(deliveries().mutex);
  for (const Staging* delivery : deliveries().pending) {
    for (const gpu::HostBundle::Item& written : delivery->bundle_.items()) {
      for (size_t i = 0; i < is_deferred_.size(); ++i) {
        if (!overlap(bundle_.items()[i].tensor, written.tensor)) continue;
        is_deferred_[i] = true;
        defers_any = true;
      }
    }
  }
  return defers_any;
}

void Staging::gather(bool deferred) const {
  for (size_t i = 0; i < is_deferred_.size(); ++i) {
    const auto& [tensor, offset] = bundle_.items()[i];
    if (is_deferred_[i] == deferred)
      std::memcpy(staged(offset), tensor.data(), tensor.byte_count());
  }
}

}  // namespace headrace::cuda
