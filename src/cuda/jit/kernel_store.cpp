#include "cuda/jit/kernel_store.h"

#include <mutex>
#include <unordered_map>

#include "gpu/disk_cache.h"

namespace headrace::cuda {
namespace {

struct Entry {
  std::mutex mutex;
  CUfunction function = nullptr;
};

Entry& entry_for(Key key) {
  struct Store {
    std::mutex mutex;
    std::unordered_map<Key, Entry> entries;
  };
  static auto* const store = new Store;
  const std::scoped_lock lock(store->mutex);
  return store->entries[key];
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
  // Kernels can overlap on a multiprocessor only if they divide its memory the same way.
  driver().cuFuncSetAttribute(
      function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
      recipe.relies_on_cache ? CU_SHAREDMEM_CARVEOUT_DEFAULT : CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  return function;
}

}  // namespace

CUfunction load_kernel(const Gpu& gpu, const gpu::Recipe& recipe, CodeTarget target,
                       const std::optional<std::filesystem::path>& cache_folder) {
  const Key key = key_of_kernel(recipe, target);
  Entry& entry = entry_for(key_of(key, gpu.device().index, cache_folder.value_or("").native()));
  const std::scoped_lock lock(entry.mutex);
  if (entry.function != nullptr) return entry.function;

  const gpu::DiskCache cache =
      cache_folder ? gpu::DiskCache::under(*cache_folder) : gpu::DiskCache::for_user();
  auto code = cache.read(key);
  if (!code) {
    code = compile_kernel(recipe, target);
    cache.write(key, *code);
  }
  return entry.function = load_function(gpu, recipe, *code);
}

}  // namespace headrace::cuda
