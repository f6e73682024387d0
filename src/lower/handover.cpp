#include "lower/handover.h"

#include <algorithm>
#include <utility>

#include "ir/build.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "ir/storage.h"
#include "lower/composite.h"

namespace headrace::lower {

using ir::Value;

namespace {

bool holds_large_constant(const Value& value) {
  if (is_composite(value)) return std::ranges::any_of(value.inputs(), holds_large_constant);
  return value.is_constant() && value.element_count().sample() > ir::kMostFoldedElements;
}

}  // namespace

Value Handover::result(const Value& value) {
  return with_parts(value, [&](const Value& part) {
    // Every call reads a constant, so it has storage that no prepacked form will replace.
    return part.is_constant() && !part.is<ir::Sizes>() ? ir::stored(ir::evaluate(part), part.key())
                                                       : in_slot(part);
  });
}

Value Handover::output(const Value& value) {
  if (!is_computable(storage_type(value.dtype()))) return result(value);
  return with_parts(value, [&](const Value& part) {
    if (part.is<ir::Input>()) return part;
    return ir::input(compute(part), part.dtype(), part.shape());
  });
}

// A Form numbers its own slots and symbols from zero, so that it is the same in every Program that
// exports such a value.
Export Handover::exported(int id, const Value& value) {
  Export exported{id, nullptr, {}, {}};
  Form form;
  form_symbols_.resize(segment_.symbols->values().size());
  const auto number_symbols = [&](const Shape& dims) {
    for (const Dim& dim : dims) {
      for (const Atom* symbol : symbols_in(dim)) {
        if (std::ranges::count(exported.symbols, symbol->symbol) > 0) continue;
        form_symbols_[symbol->symbol] = to_dim(Atom{.symbol = static_cast<int>(form.symbols.size()),
                                                    .sample = symbol->sample,
                                                    .bounds = symbol->bounds});
        form.symbols.push_back({inputs_.name_of(symbol->symbol), symbol->bounds});
        exported.symbols.push_back(symbol->symbol);
      }
    }
  };
  const Value stored = with_parts(value, [&](const Value& part) {
    if (part.is_constant()) return part;
    number_symbols(part.is<ir::Sizes>() ? part.as<ir::Sizes>()->values : part.shape());
    return in_slot(part);
  });
  form.value = renumbered(stored, form_symbols_, [&](int slot) {
    exported.slots.push_back(slot);
    return static_cast<int>(exported.slots.size()) - 1;
  });
  form.key = key_of(form.value, form.symbols);
  form.holds_large_constant = holds_large_constant(form.value);
  exported.form = std::make_shared<const Form>(std::move(form));
  return exported;
}

Export Handover::packed(int id, const Value& sequence) {
  Export whole = exported(id, any_input(0, DType::sequence, {}));
  whole.slots.clear();
  whole.packed = result(sequence);
  return whole;
}

Value Handover::in_slot(const Value& part) {
  if (part.is<ir::Sizes>() || part.is<ir::Input>()) return part;
  if (!slots_.contains(part)) slots_[part] = compute(part);
  return ir::input(slots_[part], part.dtype(), part.shape());
}

int Handover::compute(const Value& value) {
  segment_.computed.push_back(value);
  return inputs_.slot_count() + static_cast<int>(segment_.computed.size()) - 1;
}

}  // namespace headrace::lower
