#include "cuda/jit/kernel_store.h"

#include <array>

#include "gpu/code_store.h"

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

gpu::CodeStore& loaded_code() {
  static auto* const store = new gpu::CodeStore(kMostIdleKernels);  // Threads may outlive `main`.
  return *store;
}

}  // namespace

KernelStore::KernelStore(const Gpu& gpu, CodeTarget target,
                         const std::optional<std::filesystem::path>& cache_folder)
    : gpu_(gpu),
      target_(target),
      cache_(cache_folder ? gpu::DiskCache::under(*cache_folder) : gpu::DiskCache::for_user()),
      place_(key_of(gpu.device().index, cache_folder.value_or("").native())) {}

gpu::CodeHandle KernelStore::load(const gpu::Recipe& recipe) const {
  const Key key = key_of_kernel(recipe, target_);
  if (gpu::CodeHandle code = find(recipe, key)) return code;
  const std::shared_ptr<gpu::Compilation> compilation = compilation_of(recipe, key);
  return install(recipe, key, compilation->code());
}

std::shared_ptr<gpu::Compilation> KernelStore::compilation_for(const gpu::Recipe& recipe) const {
  const Key key = key_of_kernel(recipe, target_);
  return find(recipe, key) ? nullptr : compilation_of(recipe, key);
}

gpu::CodeHandle KernelStore::find(const gpu::Recipe& recipe, Key key) const {
  if (gpu::CodeHandle code = loaded_code().find(key_of(key, place_))) return code;
  const std::optional<std::string> code = cache_.read(key);
  return code ? install(recipe, key, *code) : nullptr;
}

gpu::CodeHandle KernelStore::install(const gpu::Recipe& recipe, Key key,
                                     const std::string& code) const {
  return loaded_code().find_or_load(key_of(key, place_),
                                    [&] { return load_function(gpu_, recipe, code); });
}

std::shared_ptr<gpu::Compilation> KernelStore::compilation_of(const gpu::Recipe& recipe,
                                                              Key key) const {
  // The rest of the recipe would keep the model's weights alive.
  gpu::Recipe text;
  text.name = recipe.name;
  text.source = recipe.source;
  text.wide_index = recipe.wide_index;
  return gpu::Compilation::of(key_of(key, place_), [text, key, target = target_, cache = cache_] {
    std::string code = compile_kernel(text, target);
    cache.write(key, code);
    return code;
  });
}

}  // namespace headrace::cuda
