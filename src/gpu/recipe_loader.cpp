#include "gpu/recipe_loader.h"

#include <utility>

namespace headrace::gpu {

void RecipeLoader::upload_constants(const Recipe& recipe) {
  for (const TensorMapSpec& map : recipe.maps) upload(map.place);
  for (const MemoryRef& place : recipe.pointers) upload(place);
}

LoadedRecipe RecipeLoader::load(const Recipe& recipe, CodeHandle code) {
  Kernel kernel{.code = std::move(code),
                .threads = static_cast<unsigned>(recipe.threads),
                .shared_bytes = static_cast<unsigned>(recipe.shared_bytes),
                .maps = {},
                .words = {}};
  {
    const std::scoped_lock lock(mutex_);
    code_->insert(kernel.code);
  }
  const auto add = [&](const auto& items) {
    for (const auto& item : items) kernel.words.push_back(word_for(item));
  };
  for (const TensorMapSpec& map : recipe.maps) {
    kernel.maps.push_back({map.dtype,
                           static_cast<uint32_t>(map.shape.size()),
                           static_cast<uint32_t>(map.box_lines),
                           {map.window_strides.begin(), map.window_strides.end()}});
    kernel.words.push_back(word_for(map.place));
    for (const Shape* dims : {&map.shape, &map.byte_strides, &map.first_window, &map.last_window})
      add(*dims);
  }
  add(recipe.pointers);
  add(recipe.sizes);
  LoadedRecipe loaded{
      std::move(kernel), word_for(recipe.blocks), word_for(recipe.workspace_bytes), {}};
  for (const auto& [origin, extent] : recipe.sites)
    loaded.sites.push_back({origin, word_for(extent)});
  return loaded;
}

Address RecipeLoader::upload(const MemoryRef& place) {
  const bool in_buffer = place.kind == MemoryRef::Kind::buffer &&
                         program_.buffers[place.buffer].kind == ir::Buffer::Kind::constant;
  if (!in_buffer && place.kind != MemoryRef::Kind::constant) return 0;
  const auto copy_to_gpu = [&](const Tensor& elements) {
    const Tensor host = place.repacking != nullptr ? place.repacking->apply(elements) : elements;
    const std::shared_ptr<void> memory =
        model_.heap->allocate(host.byte_count(), &MemoryUsage::weights);
    model_.accelerator.upload(memory.get(), host);
    return Tensor(host.dtype(), host.shape(), memory.get(), model_.accelerator.device(), memory);
  };
  const ir::Value& constant = in_buffer ? program_.buffers[place.buffer].value : place.constant;
  const std::string_view form = place.repacking != nullptr ? place.repacking->name : "device";
  // The host then drops its copy, and downloads it if a later Program needs another form.
  const auto copy_back = [&gpu = model_.accelerator, repacking = place.repacking,
                          dtype = constant.dtype(),
                          shape = samples(constant.shape())](const Tensor& uploaded) {
    Tensor host(uploaded.dtype(), uploaded.shape());
    gpu.download(host, uploaded.data());
    if (repacking == nullptr) return host;
    Tensor elements(dtype, shape);
    repacking->undo(host, elements);
    return elements;
  };
  const Tensor uploaded = weights_->get(constant, form, copy_to_gpu, copy_back);

  return address_of(uploaded.data());
}

Word RecipeLoader::word_for(const Dim& dim) {
  if (dim.is_constant()) return {.fixed = dim.sample()};
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = size_numbers_.try_emplace(dim.key(), sizes_.size());
  if (is_new) sizes_.push_back(dim);
  return {.size = entry->second};
}

Word RecipeLoader::word_for(const MemoryRef& place) {
  Word word = word_for(place.byte_offset);
  word.fixed += static_cast<int64_t>(upload(place));
  if (place.kind == MemoryRef::Kind::status) word.base = Base::kStatus;
  if (place.kind == MemoryRef::Kind::times) word.base = Base::kTimes;
  if (place.kind == MemoryRef::Kind::workspace) word.base = Base::kWorkspace;
  if (place.kind != MemoryRef::Kind::buffer) return word;
  const ir::Buffer& buffer = program_.buffers[place.buffer];
  if (buffer.kind == ir::Buffer::Kind::input) word.base = Base::input(buffer.slot);
  if (buffer.kind == ir::Buffer::Kind::output) word.base = Base::output(buffer.slot);
  if (buffer.kind == ir::Buffer::Kind::scratch) {
    word.base = Base::kArena;
    word.scratch = place.buffer;
  }
  return word;
}

std::vector<int64_t> RecipeLoader::evaluate_sizes(SymbolValues symbols) const {
  const std::scoped_lock lock(mutex_);
  return evaluate(sizes_, symbols);
}

}  // namespace headrace::gpu
