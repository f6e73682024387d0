#include "lower/importer.h"

#include <utility>

#include "ir/build.h"
#include "ir/simplify.h"
#include "lower/composite.h"

namespace headrace::lower {
namespace {

using ir::Value;

Shape substitute(const Shape& dims, std::span<const Dim> symbols) {
  Shape result;
  for (const Dim& dim : dims) result.push_back(dim.substitute(symbols));
  return result;
}

/// A size stays fixed if it has never been another.
std::vector<Bounds> widened(const std::vector<Bounds>& earlier, const std::vector<int64_t>& shape) {
  std::vector<Bounds> extents(shape.size(), kSizeBounds);
  for (size_t axis = 0; axis < shape.size() && earlier.size() == shape.size(); ++axis) {
    const bool is_fixed =
        earlier[axis].lowest == shape[axis] && earlier[axis].highest == shape[axis];
    if (is_fixed) extents[axis] = earlier[axis];
  }
  return extents;
}

}  // namespace

Value renumbered(const Value& value, std::span<const Dim> symbols,
                 const std::function<int(int)>& new_slot) {
  return with_parts(value, [&](const Value& part) {
    if (part.is_constant()) return part;
    Shape shape = substitute(part.shape(), symbols);
    if (const auto* input = part.as<ir::Input>())
      return ir::input(new_slot(input->index), part.dtype(), std::move(shape));
    return ir::apply(ir::Sizes{substitute(part.as<ir::Sizes>()->values, symbols)}, {}, part.dtype(),
                     std::move(shape));
  });
}

Importer::Importer(const Frontier& start, SymbolValues sample, const Environment& environment)
    : environment_(environment),
      start_key_(start.key()),
      symbols_(std::make_shared<Symbols>(sample, start.symbol_bounds)),
      slot_count_(static_cast<int>(start.arrivals.size())),
      given_count_(static_cast<int>(sample.size())) {}

Value Importer::import(const Request& request) {
  const int id = request.id;
  if (!imported_.contains(id)) imported_.emplace(id, add_import(request));
  const Imported& imported = imported_.at(id);
  const Import& import = imports_[imported.import];
  if (import.kind == Import::Kind::unbound) return {};

  Shape dims;
  for (const int symbol : imported.symbols) dims.push_back(symbols_->values()[symbol]);
  if (import.kind != Import::Kind::exact) return any_input(imported.first_slot, import.dtype, dims);
  return renumbered(environment_.find(id)->form->value, dims,
                    [&](int slot) { return imported.first_slot + slot; });
}

Importer::Imported Importer::add_import(const Request& request) {
  const auto [id, place, loosening, is_only_passed] = request;
  Imported imported{imports_.size(), slot_count_, {}};
  Import& import = imports_.emplace_back(Import{id, Import::Kind::unbound, place});
  const Binding* binding = environment_.find(id);
  if (binding == nullptr) return imported;
  const auto take = [&](SymbolIndex symbol) {
    imported.symbols.push_back(symbol.among_all);
    import.symbols.push_back(symbol.among_given);
  };

  const Form& form = *binding->form;
  import.dtype = form.value.dtype();
  if (loosening != nullptr && is_only_passed) {
    import.kind = Import::Kind::passed;
    ++slot_count_;
    return imported;
  }
  if (loosening != nullptr && (loosening->covers_large_constants || !form.holds_large_constant)) {
    const std::vector<int64_t> shape = evaluate(form.value.shape(), binding->symbols);
    import.kind = Import::Kind::loose;
    import.extents = widened(loosening->extents, shape);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      take(add_symbol(shape[axis], import.extents[axis]));
    ++slot_count_;
    return imported;
  }

  import.kind = Import::Kind::exact;
  import.form = form.key;
  for (const Dim& size : form.value.shape()) import.extents.push_back(bounds_of(size));
  for (size_t i = 0; i < form.symbols.size(); ++i) {
    const int64_t sample = binding->symbols[i];
    const auto [known, is_new] = by_name_.try_emplace(key_of(form.symbols[i].name, sample));
    if (is_new) {
      known->second = add_symbol(sample, form.symbols[i].bounds);
      names_[known->second.among_all] = form.symbols[i].name;
    }
    take(known->second);
  }
  slot_count_ += static_cast<int>(binding->tensors.size());
  return imported;
}

Importer::SymbolIndex Importer::add_symbol(int64_t sample, Bounds bounds) {
  return {symbols_->add(sample, bounds), given_count_++};
}

bool Importer::is_loose(int id) const {
  const auto found = imported_.find(id);
  return found != imported_.end() && imports_[found->second.import].kind == Import::Kind::loose;
}

Key Importer::name_of(int symbol) const {
  const auto found = names_.find(symbol);
  return found != names_.end() ? found->second : key_of(start_key_, symbol);
}

}  // namespace headrace::lower
