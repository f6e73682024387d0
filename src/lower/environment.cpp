#include "lower/environment.h"

#include <utility>

#include "base/elements.h"
#include "ir/reference.h"
#include "lower/composite.h"

namespace headrace::lower {
namespace {

bool fits(const Tensor& tensor, const Import& import) {
  if (tensor.dtype() != import.dtype || tensor.shape().size() != import.extents.size())
    return false;
  for (size_t axis = 0; axis < import.extents.size(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    if (size < import.extents[axis].lowest || size > import.extents[axis].highest) return false;
  }
  return true;
}

/// A symbol that an earlier import has given must have the same value here.
bool give(std::span<const int> places, std::span<const int64_t> values,
          std::vector<int64_t>& given) {
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i] == std::ssize(given)) given.push_back(values[i]);
    if (given[places[i]] != values[i]) return false;
  }
  return true;
}

}  // namespace

const Binding* Environment::find(int id) const {
  if (const auto found = bindings_.find(id); found != bindings_.end()) return &found->second;
  return outer_ != nullptr ? outer_->find(id) : nullptr;
}

Binding Export::bind(std::span<const Tensor> all_slots, SymbolValues all_symbols) const {
  Binding binding{form, {}, {}};
  for (const int slot : slots) binding.tensors.push_back(all_slots[slot]);
  for (const int symbol : symbols) binding.symbols.push_back(all_symbols[symbol]);
  return binding;
}

bool Import::collect_symbols(const Environment& environment, std::vector<int64_t>& given) const {
  const Binding* binding = environment.find(id);
  if (binding == nullptr || kind == Kind::unbound)
    return binding == nullptr && kind == Kind::unbound;
  if (kind == Kind::exact)
    return binding->form->key == form && give(symbols, binding->symbols, given);
  if (binding->form->value.dtype() != dtype) return false;
  const Tensor tensor = assemble(*binding);
  return fits(tensor, *this) && give(symbols, tensor.shape(), given);
}

void Import::collect_tensors(const Environment& environment, Tensors& slots) const {
  if (kind == Kind::unbound) return;
  const Binding& binding = *environment.find(id);
  if (kind == Kind::loose) {
    slots.push_back(as_stored(assemble(binding)));
  } else {
    slots.insert(slots.end(), binding.tensors.begin(), binding.tensors.end());
  }
}

bool Import::is_mismatched(const Environment& environment) const {
  const Binding* binding = environment.find(id);
  if (binding == nullptr || kind == Kind::unbound) return false;
  return kind == Kind::exact ? binding->form->key != form : !fits(assemble(*binding), *this);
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
