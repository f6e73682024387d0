#include "cuda/jit/kernel_store.h"

#include <array>

#include "gpu/code_store.h"
#include "gpu/disk_cache.h"

namespace headrace::cuda {
namespace {

/// Some tens of megabytes, and the kernels of several large models.
constexpr size_t kMostIdleKernels = 1024;

// Few processes ever get here, so it is looked up only then.
void unload(CUmodule module) {
  decltype(&cuModuleUnload) unload_module = nullptr;
  Library::find(std::array{driver().path}).value().bind(unload_module, "cuModuleUnload");
  unload_module(module);
}

gpu::CodeHandle load_function(const Gpu& gpu, const gpu::Recipe& recipe, const std::string& code) {
  const Gpu::Scope scope(gpu);
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  check(driver().cuModuleLoadData(&module, code.c_str()), "load a kernel");
  const Owned<CUmodule> owner = gpu.own(module, unload);
  check(driver().cuModuleGetFunction(&function, module, recipe.name.c_str()), "load a kernel");
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    recipe.shared_bytes),
        "give a kernel its shared memory");
  // Programmatic dependent launch starts a kernel early only on a multiprocessor whose memory it
  // divides as the one before it does.
  driver().cuFuncSetAttribute(
      function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
      recipe.relies_on_cache ? CU_SHAREDMEM_CARVEOUT_DEFAULT : CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  return {owner, function};
}

}  // namespace

gpu::CodeHandle load_kernel(const Gpu& gpu, const gpu::Recipe& recipe, CodeTarget target,
                            const std::optional<std::filesystem::path>& cache_folder) {
  static auto* const store = new gpu::CodeStore(kMostIdleKernels);  // Threads may outlive `main`.
  const Key key = key_of_kernel(recipe, target);
  const auto load = [&] {
    const gpu::DiskCache cache =
        cache_folder ? gpu::DiskCache::under(*cache_folder) : gpu::DiskCache::for_user();
    auto code = cache.read(key);
    if (!code) {
      code = compile_kernel(recipe, target);
      cache.write(key, *code);
    }
    return load_function(gpu, recipe, *code);
  };
  return store->find_or_load(key_of(key, gpu.device().index, cache_folder.value_or("").native()),
                             load);
}

}  // namespace headrace::cuda
