#include "cuda/memory/staging.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "base/fail.h"
#include "base/memory.h"
#include "base/thread_pool.h"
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

/// One slice crosses the bus while the next is being staged. A ring of them serves a copy of any
/// size.
constexpr size_t kSliceBytes = size_t{2} << 20;
constexpr size_t kRingSlices = 8;

/// One core copies memory at a fraction of the bus's speed. Never destroyed, as calls may outlive
/// `main`.
ThreadPool& copying_threads() {
  constexpr int kEnoughForTheBus = 6;
  static ThreadPool& pool = *new ThreadPool(std::min(available_cores(), kEnoughForTheBus));
  return pool;
}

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

size_t Staging::add(const Tensor& tensor) {
  tensors_.push_back({tensor, bytes_});
  bytes_ += round_up(tensor.byte_count(), plan::kArenaAlignment);
  return tensors_.back().offset;
}

void Staging::copy_slice(size_t begin, size_t end, std::byte* pinned, Direction direction) const {
  const auto copy = [&](size_t from, size_t to) {
    auto item = std::ranges::upper_bound(tensors_, from, {}, &StagedTensor::offset) - 1;
    for (; item != tensors_.end() && item->offset < to; ++item) {
      const size_t first = std::max(from, item->offset);
      const size_t last = std::min(to, item->offset + item->tensor.byte_count());
      if (first >= last) continue;
      std::byte* own = static_cast<std::byte*>(item->tensor.data()) + (first - item->offset);
      if (direction == Direction::to_tensors) {
        std::memcpy(own, pinned + (first - begin), last - first);
      } else {
        std::memcpy(pinned + (first - begin), own, last - first);
      }
    }
  };
  if (!is_large()) return copy(begin, end);
  constexpr size_t kTaskBytes = size_t{128} << 10;
  const auto tasks = static_cast<int64_t>((end - begin + kTaskBytes - 1) / kTaskBytes);
  copying_threads().for_each(tasks, [&](int64_t task, int /*thread*/) {
    const size_t from = begin + task * kTaskBytes;
    copy(from, std::min(from + kTaskBytes, end));
  });
}

bool Staging::is_large() const { return bytes_ > kSliceBytes; }

void Staging::upload(const Gpu& gpu, CUdeviceptr target, CUstream stream, Patience patience) {
  const bool defers_any = patience == Patience::captured ? defer_all() : defer_undelivered();
  const bool reuses_slices = !defers_any && patience == Patience::waits;
  const size_t ring_bytes = reuses_slices ? std::min(bytes_, kRingSlices * kSliceBytes) : bytes_;
  block_ = allocate_pinned(gpu, ring_bytes);
  if (defers_any) {
    gather(/*deferred=*/false);
    const auto gather_the_rest = [](void* self) {
      static_cast<Staging*>(self)->gather(/*deferred=*/true);
    };
    check(driver().cuLaunchHostFunc(stream, gather_the_rest, this), "copy a tensor");
    check(driver().cuMemcpyHtoDAsync(target, staged(0), end(), stream), "copy a tensor");
    return;
  }
  RingEvents events(gpu, stream);
  for (size_t begin = 0; begin < end(); begin += kSliceBytes) {
    const size_t bytes = std::min(kSliceBytes, end() - begin);
    std::byte* slice = staged(begin % ring_bytes);
    if (begin >= ring_bytes) events.wait(begin / kSliceBytes);
    copy_slice(begin, begin + bytes, slice, Direction::from_tensors);
    check(driver().cuMemcpyHtoDAsync(target + begin, slice, bytes, stream), "copy a tensor");
    if (begin + ring_bytes < end()) events.record(begin / kSliceBytes);
  }
}

void Staging::download_and_deliver(const Gpu& gpu, CUdeviceptr source, CUstream stream) {
  const size_t ring_bytes = std::min(bytes_, kRingSlices * kSliceBytes);
  block_ = allocate_pinned(gpu, ring_bytes);
  RingEvents events(gpu, stream);
  size_t fetched = 0;
  for (size_t begin = 0; begin < end(); begin += kSliceBytes) {
    for (; fetched < std::min(begin + ring_bytes, end()); fetched += kSliceBytes) {
      check(driver().cuMemcpyDtoHAsync(staged(fetched % ring_bytes), source + fetched,
                                       std::min(kSliceBytes, end() - fetched), stream),
            "copy a tensor");
      events.record(fetched / kSliceBytes);
    }
    events.wait(begin / kSliceBytes);
    copy_slice(begin, std::min(begin + kSliceBytes, end()), staged(begin % ring_bytes),
               Direction::to_tensors);
  }
}

void Staging::download(const Gpu& gpu, CUdeviceptr source, CUstream stream) {
  block_ = allocate_pinned(gpu, bytes_);
  check(driver().cuMemcpyDtoHAsync(block_.get(), source, end(), stream), "copy a tensor");
}

void Staging::deliver() const { copy_slice(0, end(), staged(0), Direction::to_tensors); }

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
