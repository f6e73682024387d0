#include "gpu/routes.h"

#include <algorithm>

#include "base/memory.h"

namespace headrace::gpu {
namespace {

/// Until the arena has an address, the bases of tensors with room in it are offsets.
class Router {
 public:
  Router(const Locate& locate, std::vector<Address>& bases, size_t arena_bytes)
      : locate_(locate), bases_(bases), arena_bytes_(arena_bytes) {}

  void add(Route& route, const Tensor& tensor, int base) {
    constexpr size_t kWidestLoadBytes = 16;
    if (tensor.byte_count() == 0) return;
    const Residence residence = locate_(tensor);
    if (residence == Residence::pageable) {
      bases_[base] = route.staged.add(tensor);
      route.staged_bases.push_back(base);
      return;
    }
    route.shares_memory = true;
    const Address own = address_of(tensor.data());
    if (residence == Residence::device && own % kWidestLoadBytes == 0) {
      bases_[base] = own;
      return;
    }
    route.direct.push_back({own, base, tensor.byte_count()});
    bases_[base] = take_room(tensor.byte_count());
  }

  size_t take_room(size_t bytes) {
    const size_t offset = arena_bytes_;
    arena_bytes_ += round_up(bytes, plan::kArenaAlignment);
    return offset;
  }

  void relocate(Route& route, Address arena) {
    route.staged_at += arena;
    for (const int base : route.staged_bases) bases_[base] += route.staged_at;
    for (const Route::DirectCopy& copy : route.direct) bases_[copy.base] += arena;
  }

  size_t arena_bytes() const { return arena_bytes_; }

 private:
  const Locate& locate_;
  std::vector<Address>& bases_;
  size_t arena_bytes_;
};

}  // namespace

Routes route_tensors(const Sequence& sequence, std::span<const Tensor> inputs,
                     std::span<const Tensor> outputs, const Locate& locate, Context& context,
                     Heap& heap) {
  std::vector<Address>& bases = context.bases;
  const auto slot_count = static_cast<int>(std::max(inputs.size(), outputs.size()));
  bases.assign(Base::input(slot_count), 0);

  Routes routes;
  Router router(locate, bases, sequence.arena_bytes);
  for (const int slot : sequence.inputs_read)
    router.add(routes.in, inputs[slot], Base::input(slot));
  for (int slot = 0; slot < std::ssize(outputs); ++slot)
    router.add(routes.out, outputs[slot], Base::output(slot));
  // The staged tensors share their room, so as to travel in one copy.
  routes.in.staged_at = router.take_room(routes.in.staged.padded_bytes());
  routes.out.staged_at = router.take_room(routes.out.staged.padded_bytes());

  bases[Base::kArena] = context.arena.reserve(router.arena_bytes(), heap);
  bases[Base::kWorkspace] = context.workspace.reserve(sequence.workspace_bytes, heap);
  router.relocate(routes.in, bases[Base::kArena]);
  router.relocate(routes.out, bases[Base::kArena]);
  return routes;
}

}  // namespace headrace::gpu
