#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpu/kernel.h"
#include "gpu/model_resources.h"
#include "gpu/recipe.h"
#include "plan/weight_store.h"

namespace headrace::gpu {

struct LoadedSite {
  std::string origin;
  Word extent;
};

/// A recipe with its code loaded and its constants uploaded.
struct LoadedRecipe {
  Kernel kernel;
  Word blocks;
  Word workspace_bytes;
  std::vector<LoadedSite> sites;
};

/// Turns the sizes and the memory that a Program's recipes name into `Word`s, and keeps what those
/// refer to. Any thread may use it.
class RecipeLoader {
 public:
  /// `program` and `model` outlive it.
  RecipeLoader(const ir::Program& program, const ModelResources& model)
      : program_(program), model_(model) {}

  void upload_constants(const Recipe& recipe);
  LoadedRecipe load(const Recipe& recipe, CodeHandle code);

  /// Those that the recipes loaded so far can name.
  std::vector<int64_t> evaluate_sizes(SymbolValues symbols) const;

  std::shared_ptr<const plan::WeightStore> weights() const { return weights_; }
  std::shared_ptr<const void> code() const { return code_; }

 private:
  Address upload(const MemoryRef& place);
  Word word_for(const Dim& dim);
  Word word_for(const MemoryRef& place);

  const ir::Program& program_;
  const ModelResources& model_;
  const std::shared_ptr<plan::WeightStore> weights_ =
      std::make_shared<plan::WeightStore>(model_.weights);
  mutable std::mutex mutex_;
  const std::shared_ptr<std::set<CodeHandle>> code_ = std::make_shared<std::set<CodeHandle>>();
  /// Each size that any kernel needs, once.
  std::vector<Dim> sizes_{0};
  std::unordered_map<Key, int> size_numbers_;
};

}  // namespace headrace::gpu
