#include "gpu/kernel_store.h"

#include <utility>

#include "gpu/code_store.h"

namespace headrace::gpu {
namespace {

/// Some tens of megabytes, and the kernels of several large models.
constexpr size_t kMostIdleKernels = 1024;

CodeStore& loaded_code() {
  static auto* const store = new CodeStore(kMostIdleKernels);  // Threads may outlive `main`.
  return *store;
}

}  // namespace

KernelStore::KernelStore(std::shared_ptr<const KernelCompiler> compiler, Device device,
                         const std::optional<std::filesystem::path>& cache_folder)
    : compiler_(std::move(compiler)),
      cache_(cache_folder ? DiskCache::under(*cache_folder) : DiskCache::for_user()),
      place_(key_of(device.kind, device.index, cache_folder.value_or("").string())) {}

CodeHandle KernelStore::load(const Recipe& recipe) const {
  const Key key = compiler_->key_for(recipe);
  if (CodeHandle code = find(recipe, key)) return code;
  const std::shared_ptr<Compilation> compilation = compilation_of(recipe, key);
  return install(recipe, key, compilation->code());
}

std::shared_ptr<Compilation> KernelStore::compilation_for(const Recipe& recipe) const {
  const Key key = compiler_->key_for(recipe);
  return find(recipe, key) ? nullptr : compilation_of(recipe, key);
}

CodeHandle KernelStore::find(const Recipe& recipe, Key key) const {
  if (CodeHandle code = loaded_code().find(key_of(key, place_))) return code;
  const std::optional<std::string> code = cache_.read(key);
  return code ? install(recipe, key, *code) : nullptr;
}

CodeHandle KernelStore::install(const Recipe& recipe, Key key, const std::string& code) const {
  return loaded_code().find_or_load(key_of(key, place_),
                                    [&] { return compiler_->load(recipe, code); });
}

std::shared_ptr<Compilation> KernelStore::compilation_of(const Recipe& recipe, Key key) const {
  compiler_->start();
  // The rest of the recipe would keep the model's weights alive.
  Recipe text;
  text.name = recipe.name;
  text.source = recipe.source;
  text.wide_index = recipe.wide_index;
  text.threads = recipe.threads;
  return Compilation::of(key_of(key, place_), [text, key, compiler = compiler_, cache = cache_] {
    std::string code = compiler->compile(text);
    cache.write(key, code);
    return code;
  });
}

}  // namespace headrace::gpu
