#include "lower/environment.h"

#include <algorithm>
#include <utility>

#include "base/elements.h"
#include "ir/reference.h"
#include "lower/composite.h"

namespace headrace::lower {
namespace {

/// A symbol that an earlier import has given must have the same value here.
bool give(int place, int64_t value, std::vector<int64_t>& given) {
  if (place == std::ssize(given)) given.push_back(value);
  return given[place] == value;
}

bool fits(const Binding& binding, std::span<const Bounds> extents) {
  return std::ranges::equal(binding.form->value.shape(), extents,
                            [&](const Dim& dim, Bounds extent) {
                              const int64_t size = dim.evaluate(binding.symbols);
                              return size >= extent.lowest && size <= extent.highest;
                            });
}

}  // namespace

const Binding* Environment::find(int id) const {
  if (const auto found = bindings_.find(id); found != bindings_.end()) return &found->second;
  return outer_ != nullptr ? outer_->find(id) : nullptr;
}

Binding Export::bind(std::span<const Tensor> all_slots, SymbolValues all_symbols) const {
  Binding binding{form, {}, {}};
  if (packed) binding.tensors.push_back(assemble(packed, all_slots, all_symbols));
  for (const int slot : slots) binding.tensors.push_back(all_slots[slot]);
  for (const int symbol : symbols) binding.symbols.push_back(all_symbols[symbol]);
  return binding;
}

bool Import::collect_symbols(const Environment& environment, std::vector<int64_t>& given) const {
  const Binding* binding = environment.find(id);
  if (binding == nullptr || kind == Kind::unbound)
    return binding == nullptr && kind == Kind::unbound;
  const ir::Value& value = binding->form->value;
  if (kind == Kind::passed) return value.dtype() == dtype;
  const bool is_exact = kind == Kind::exact;
  const bool suits =
      is_exact ? binding->form->key == form : value.dtype() == dtype && fits(*binding, extents);
  if (!suits) return false;
  for (size_t i = 0; i < symbols.size(); ++i) {
    const int64_t size =
        is_exact ? binding->symbols[i] : value.shape()[i].evaluate(binding->symbols);
    if (!give(symbols[i], size, given)) return false;
  }
  return true;
}

bool Import::is_mismatched(const Environment& environment) const {
  const Binding* binding = environment.find(id);
  if (binding == nullptr || kind == Kind::unbound || kind == Kind::passed) return false;
  return kind == Kind::exact ? binding->form->key != form : !fits(*binding, extents);
}

Tensor assemble(const ir::Value& value, std::span<const Tensor> slots, SymbolValues symbols) {
  if (const auto* input = value.as<ir::Input>()) return slots[input->index];
  if (const auto* sizes = value.as<ir::Sizes>())
    return from_integers(value.dtype(), samples(value.shape()), evaluate(sizes->values, symbols));
  if (!is_composite(value)) return ir::evaluate(value);
  if (value.dtype() == DType::none) return Tensor::none();
  Tensors parts;
  for (const ir::Value& part : value.inputs()) parts.push_back(assemble(part, slots, symbols));
  return value.dtype() == DType::sequence ? Tensor::sequence(std::move(parts))
                                          : reinterpreted(parts.front(), value.dtype());
}

Tensor assemble(const Binding& binding) {
  return assemble(binding.form->value, binding.tensors, binding.symbols);
}

Tensor as_stored(Tensor tensor) {
  if (!is_small(tensor.dtype())) return tensor;
  return reinterpreted(tensor, storage_type(tensor.dtype()));
}

}  // namespace headrace::lower
