#include "gpu/heap.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace headrace::gpu {
namespace {

constexpr size_t kSmallestBlockBytes = 512;
constexpr size_t kLargeBlockBytes = size_t{1} << 20;
constexpr size_t kIdleBytesAlwaysAllowed = size_t{16} << 20;

// Few sizes to each doubling, so that a growing output finds an earlier call's block.
size_t block_bytes_for(size_t bytes) {
  constexpr size_t kLargeSizesPerDoubling = 16;
  const size_t power = std::bit_floor(bytes);
  const size_t unit = power < kLargeBlockBytes ? power : power / kLargeSizesPerDoubling;
  return round_up(std::max<size_t>(bytes, 1), std::max(unit, kSmallestBlockBytes));
}

}  // namespace

struct Heap::Ledger {
  std::mutex mutex;
  MemoryUsage usage;

  void add(size_t bytes, Use use, size_t limit) {
    const std::scoped_lock lock(mutex);
    if (limit != 0 && usage.total() + bytes > limit) {
      fail(ErrorKind::out_of_memory,
           "cannot allocate {} bytes on the GPU: the model holds {} ({} in weights), and "
           "gpu_mem_limit is {}",
           bytes, usage.total(), usage.weights, limit);
    }
    usage.*use += bytes;
  }

  void remove(size_t bytes, Use use) {
    const std::scoped_lock lock(mutex);
    usage.*use -= bytes;
  }
};

/// It is in the ledger from before its memory is allocated until after that is freed.
struct Heap::CountedMemory {
  std::shared_ptr<Ledger> ledger;
  size_t bytes;
  Use use;
  std::shared_ptr<void> memory;

  CountedMemory(std::shared_ptr<Ledger> in, size_t size, Use purpose, size_t limit)
      : ledger(std::move(in)), bytes(size), use(purpose) {
    ledger->add(bytes, use, limit);
  }
  CountedMemory(const CountedMemory&) = delete;
  CountedMemory& operator=(const CountedMemory&) = delete;
  ~CountedMemory() {
    memory.reset();
    ledger->remove(bytes, use);
  }
};

Heap::Heap(const Accelerator& accelerator, Limits limits, std::function<void()> reclaim)
    : accelerator_(accelerator),
      limits_(limits),
      reclaim_(std::move(reclaim)),
      ledger_(std::make_shared<Ledger>()) {}

std::shared_ptr<void> Heap::allocate(size_t bytes, Use use) {
  try {
    return try_allocate(bytes, use);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) throw;
  }
  if (reclaim_) reclaim_();
  release_idle();
  return try_allocate(bytes, use);
}

std::shared_ptr<void> Heap::try_allocate(size_t bytes, Use use) {
  const auto counted = std::make_shared<CountedMemory>(ledger_, bytes, use, limits_.total);
  counted->memory = use == &MemoryUsage::outputs ? accelerator_.allocate_public(bytes)
                                                 : accelerator_.allocate_private(bytes);
  return {counted, counted->memory.get()};
}

Heap::Loan Heap::lend(size_t bytes, const StreamIdentity& stream) {
  Block block = take_idle(bytes, stream);
  if (!block.memory) {
    block.bytes = block_bytes_for(bytes);
    block.memory = allocate(block.bytes, &MemoryUsage::outputs);
  }
  block.stream = stream;
  {
    const std::scoped_lock lock(mutex_);
    lent_bytes_ += block.bytes;
    most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_);
  }
  Loan loan{block.memory, nullptr};
  loan.lease = {loan.memory.get(), [block, home = weak_from_this()](void*) mutable {
                  if (const auto heap = home.lock()) heap->keep(std::move(block));
                }};
  return loan;
}

Heap::Block Heap::take_idle(size_t bytes, const StreamIdentity& stream) {
  const auto suits = [&](const Block& block) {
    if (block.bytes < bytes || block.bytes > 2 * std::max(bytes, kSmallestBlockBytes)) return false;
    const bool our_work_is_done = block.memory.use_count() == 1;
    return block.stream.id == stream.id ||
           (block.stream.follows_default && stream.follows_default && our_work_is_done);
  };
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(idle_, suits);
  if (found == idle_.end()) return {};
  Block block = std::move(*found);
  idle_.erase(found);
  idle_bytes_ -= block.bytes;
  return block;
}

void Heap::keep(Block block) {
  std::list<Block> evicted;  // Freed after the lock is released.
  const std::scoped_lock lock(mutex_);
  lent_bytes_ -= block.bytes;
  idle_bytes_ += block.bytes;
  idle_.push_front(std::move(block));
  const size_t most =
      std::min(std::max(2 * most_lent_bytes_, kIdleBytesAlwaysAllowed), limits_.idle);
  while (idle_bytes_ > most) {
    idle_bytes_ -= idle_.back().bytes;
    evicted.splice(evicted.end(), idle_, std::prev(idle_.end()));
  }
}

bool Heap::has_room_for(size_t bytes) const {
  return limits_.total == 0 || usage().total() + bytes <= limits_.total;
}

void Heap::release_idle() {
  std::list<Block> released;
  const std::scoped_lock lock(mutex_);
  released.swap(idle_);
  idle_bytes_ = 0;
  most_lent_bytes_ = lent_bytes_;
}

MemoryUsage Heap::usage() const {
  const std::scoped_lock lock(ledger_->mutex);
  return ledger_->usage;
}

}  // namespace headrace::gpu
