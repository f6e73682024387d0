#include "ir/build.h"
#include "ir/layout.h"
#include "ir/simplify.h"
#include "passes/fusion.h"
#include "passes/passes.h"

namespace headrace::passes {

Values widen_late(const Values& outputs) {
  const Uses uses(outputs);
  return replace(outputs, [&](const Value& value) -> Value {
    if (!has_prologue(value) || !value.input(0).is_view()) return {};
    const Value* wide = &value.input(0);
    while (wide->is_view() && uses.is_private(*wide)) wide = &wide->input(0);
    if (!wide->is(MapOp::cast) || !uses.is_private(*wide) || wide->is_constant()) return {};
    const Value& narrow = wide->input(0);
    if (size_of(narrow.dtype()) >= size_of(wide->dtype())) return {};
    const Value viewed = same_views_of(value.input(0), narrow);
    return layout_in_base(viewed) ? with_inputs(value, {cast(viewed, wide->dtype())}) : Value();
  });
}

}  // namespace headrace::passes
