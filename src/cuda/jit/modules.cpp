#include "cuda/jit/modules.h"

#include <array>

namespace headrace::cuda {
namespace {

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

class ModuleCompiler final : public gpu::KernelCompiler {
 public:
  ModuleCompiler(const Gpu& gpu, CodeTarget target) : gpu_(gpu), target_(target) {}

  Key key_for(const gpu::Recipe& recipe) const override { return key_of_kernel(recipe, target_); }

  void start() const override { start_nvrtc(target_); }

  std::string compile(const gpu::Recipe& recipe) const override {
    return compile_kernel(recipe, target_);
  }

  gpu::CodeHandle load(const gpu::Recipe& recipe, const std::string& code) const override {
    return load_function(gpu_, recipe, code);
  }

 private:
  const Gpu& gpu_;
  CodeTarget target_;
};

}  // namespace

std::shared_ptr<const gpu::KernelCompiler> make_module_compiler(const Gpu& gpu, CodeTarget target) {
  return std::make_shared<ModuleCompiler>(gpu, target);
}

}  // namespace headrace::cuda
