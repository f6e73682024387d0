#include "lower/moves.h"

#include <algorithm>
#include <utility>

#include "base/elements.h"
#include "lower/arrays.h"
#include "lower/composite.h"
#include "lower/formulas.h"

namespace headrace::lower {
namespace {

Tensors reshape_step(std::span<const Tensor> inputs, StepContext& /*context*/) {
  return {inputs[0].reshaped(to_integers(inputs[1]))};
}

/// For each of `positions`, the elements there among those of all `sources`, counted from 1.
Values look_up(const Node& node, const Values& sources, const Values& positions) {
  const auto step = [count = sources.size()](std::span<const Tensor> inputs, StepContext& context) {
    Tensors vectors, results;
    for (const Tensor& source : inputs.first(count)) {
      vectors.push_back(source.reshaped({source.element_count()}));
    }
    const Tensor all = count == 1 ? vectors[0] : context.to_host(joined(vectors, 0, context));
    for (const Tensor& wanted : inputs.subspan(count)) {
      Integers places = to_integers(wanted);
      for (int64_t& place : places) --place;
      results.push_back(picked(all, places, wanted.shape()));
    }
    return results;
  };
  Values operands = sources;
  operands.insert(operands.end(), positions.begin(), positions.end());
  return node.run({step}, std::move(operands));
}

}  // namespace

Values move_elements(const Node& node, const std::function<Values(const Node&)>& formula) {
  Values inputs = node.any_inputs(), sources;
  Value stand_in;
  Dim next = 1;  // A formula's own zeros are blanks.
  for (Value& input : inputs) {
    if (!input || is_computable(input.dtype()) || !is_array(input.dtype())) continue;
    const Value& source = sources.emplace_back(input);
    if (source.dtype() != sources.front().dtype()) {
      fail(ErrorKind::invalid_model, "operands are {} and {}, but must have one type",
           sources.front().dtype(), source.dtype());
    }
    const Dim count = source.element_count();
    stand_in = input = is_small(source.dtype())
                           ? storage_of(source)
                           : reshape(ir::iota(count) + ir::size_scalar(next), source.shape());
    next = next + count;
  }
  if (sources.empty()) return formula(node);

  const DType dtype = sources.front().dtype();
  if (node.find_attr<std::string>("reduction").value_or("none") != "none") {
    fail(ErrorKind::unsupported, "a reduction is not supported on {}", dtype);
  }
  Values results = formula(node.with_inputs(std::move(inputs)));
  for (Value& result : results) {
    if (result.dtype() != stand_in.dtype()) {
      fail(ErrorKind::invalid_model, "only the data may have the type {}", dtype);
    }
    if (is_small(dtype)) result = labelled(result, dtype);
  }
  if (is_small(dtype)) return results;
  const Value& first = results.front();
  if (sources.size() == 1 && results.size() == 1 &&
      same(first.element_count(), stand_in.element_count()) &&
      first == reshape(stand_in, first.shape())) {
    return node.run({reshape_step}, {sources.front(), ir::size_vector(first.shape())});
  }
  return look_up(node, sources, results);
}

Value with_axis_moved(const Node& node, const Value& x, int from, int to, bool reversed) {
  if (from == to && !reversed) return x;
  const auto move = [&](const Node& plain) {
    return Values{move_axis(reversed ? reverse(plain.input(0), from) : plain.input(0), from, to)};
  };
  return move_elements(node.with_inputs({x}), move).front();
}

Value take_elements(const Node& node, const Value& vector, const Value& positions) {
  if (is_computable(storage_type(vector.dtype()))) {
    return labelled(take(storage_of(vector), positions, 0), vector.dtype());
  }
  const auto step = [](std::span<const Tensor> inputs, StepContext& /*context*/) {
    return Tensors{picked(inputs[0], to_integers(inputs[1]), inputs[1].shape())};
  };
  return node.run({step}, {vector, positions}).front();
}

}  // namespace headrace::lower
