#include "cuda/jit/kernel_store.h"

#include <mutex>
#include <unordered_map>

#include "gpu/disk_cache.h"

namespace headrace::cuda {
namespace {

/// Locked while its kernel is compiled, so that each is compiled once and others go on.
struct KernelSlot {
  std::mutex mutex;
  CUfunction function = nullptr;
};

KernelSlot& slot_for(Key key) {
  struct Store {
    std::mutex mutex;
    std::unordered_map<Key, KernelSlot> slots;
  };
  static auto* const store = new Store;
  const std::scoped_lock lock(store->mutex);
  return store->slots[key];
}

CUfunction load_function(const Gpu& gpu, const gpu::Recipe& recipe, const std::string& code) {
  const Gpu::Scope scope(gpu);
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  check(driver().cuModuleLoadData(&module, code.c_str()), "load a kernel");
  check(driver().cuModuleGetFunction(&function, module, recipe.name.c_str()), "load a kernel");
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    recipe.shared_bytes),
        "give a kernel its shared memory");
  // Programmatic dependent launch starts a kernel early only on a multiprocessor whose memory it
  // divides as the one before it does.
  driver().cuFuncSetAttribute(
      function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
      recipe.relies_on_cache ? CU_SHAREDMEM_CARVEOUT_DEFAULT : CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  return function;
}

}  // namespace

CUfunction load_kernel(const Gpu& gpu, const gpu::Recipe& recipe, CodeTarget target,
                       const std::optional<std::filesystem::path>& cache_folder) {
  const Key key = key_of_kernel(recipe, target);
  KernelSlot& slot = slot_for(key_of(key, gpu.device().index, cache_folder.value_or("").native()));
  const std::scoped_lock lock(slot.mutex);
  if (slot.function != nullptr) return slot.function;

  const gpu::DiskCache cache =
      cache_folder ? gpu::DiskCache::under(*cache_folder) : gpu::DiskCache::for_user();
  auto code = cache.read(key);
  if (!code) {
    code = compile_kernel(recipe, target);
    cache.write(key, *code);
  }
  slot.function = load_function(gpu, recipe, *code);
  return slot.function;
}

}  // namespace headrace::cuda
