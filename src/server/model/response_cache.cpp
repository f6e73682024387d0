#include "model/response_cache.h"

#if defined(__SANITIZE_ADDRESS__) || defined(_GLIBCXX_TSAN)
#define XXH_NO_INLINE_HINTS 1  // g++ cannot honour them at -Og.
#endif
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <random>

#include "headrace/system.h"
#include "model/tensors.h"

namespace headrace::server {
namespace {

bool all_on_host(const NamedTensors& tensors) {
  return std::ranges::all_of(
      tensors, [](const auto& named) { return named.second.device() == Device::cpu(); });
}

size_t footprint(const NamedTensors& tensors) {
  constexpr size_t kBookkeeping = 384;
  size_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    bytes += kBookkeeping + name.size() + tensor.byte_count();
    if (tensor.dtype() != DType::string) continue;
    for (const std::string& element : tensor.elements<std::string>()) bytes += element.size();
  }
  return bytes;
}

}  // namespace

// Owners seed the hash, and start at random so that no client can prepare a collision.
ResponseCache::ResponseCache(size_t capacity_bytes) : capacity_(capacity_bytes) {
  std::random_device entropy;
  last_owner_ = std::uniform_int_distribution<uint64_t>()(entropy);
}

uint64_t ResponseCache::new_owner() {
  const std::scoped_lock lock(mutex_);
  return ++last_owner_;
}

std::optional<ResponseCache::Key> ResponseCache::key_of(std::span<const uint64_t> owners,
                                                        const Request& request) {
  if (!all_on_host(request.inputs)) return std::nullopt;
  XXH3_state_t state{};
  XXH3_128bits_reset_withSeed(&state, owners.front());
  const auto add = [&](const auto& items) {
    const auto bytes = std::as_bytes(std::span(items));
    const size_t size = bytes.size();
    XXH3_128bits_update(&state, &size, sizeof size);
    XXH3_128bits_update(&state, bytes.data(), size);
  };
  add(owners);
  add(std::array{request.inputs.size()});
  for (const auto& [name, tensor] : request.inputs) {
    add(name);
    add(tensor.shape());
    add(encode_tensor(tensor).view);
  }
  add(std::array{request.outputs.size()});
  for (const WantedOutput& output : request.outputs) add(output.name);
  // gRPC gives the parameters in no fixed order.
  const std::map<std::string, Parameters::Value> parameters(request.parameters.begin(),
                                                            request.parameters.end());
  for (const auto& [name, value] : parameters) {
    add(name);
    add(std::array{value.index()});
    std::visit([&](const auto& held) { add(text("{}", held)); }, value);
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return Key{hash.low64, hash.high64};
}

std::optional<NamedTensors> ResponseCache::find(const Key& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return std::nullopt;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->outputs;
}

void ResponseCache::insert(const Key& key, const NamedTensors& outputs) {
  if (!all_on_host(outputs)) return;
  CachedResponse entry{key, {}, footprint(outputs)};
  if (entry.bytes > capacity_) return;
  // Copied, because an output may be a slice that holds its whole batch.
  for (const auto& [name, tensor] : outputs) {
    entry.outputs.emplace(name, copy_to(tensor, Device::cpu()));
  }

  const std::scoped_lock lock(mutex_);
  if (index_.contains(key)) return;
  bytes_ += entry.bytes;
  index_.emplace(key, entries_.insert(entries_.begin(), std::move(entry)));
  while (bytes_ > capacity_) {
    bytes_ -= entries_.back().bytes;
    index_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

}  // namespace headrace::server
