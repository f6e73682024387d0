#include "model/quick_shapes.h"

#include <algorithm>

namespace headrace::server {
namespace {

NamedShapes shapes_of(const NamedTensors& inputs) {
  NamedShapes shapes;
  for (const auto& [name, tensor] : inputs) shapes.emplace(name, tensor.shape());
  return shapes;
}

bool have_shapes(const NamedTensors& inputs, const NamedShapes& shapes) {
  return std::ranges::equal(inputs, shapes, [](const auto& input, const auto& shape) {
    return input.second.shape() == shape.second && input.first == shape.first;
  });
}

}  // namespace

bool QuickShapes::contains(const NamedTensors& inputs) const {
  return std::ranges::any_of(shapes_,
                             [&](const auto& known) { return have_shapes(inputs, known); });
}

void QuickShapes::insert(const NamedTensors& inputs) {
  // Fewer than the Plans that a session keeps, so that none of these has to be made again.
  constexpr size_t kMost = 32;
  if (contains(inputs)) return;
  shapes_.push_front(shapes_of(inputs));
  if (shapes_.size() > kMost) shapes_.pop_back();
}

void QuickShapes::erase(const NamedTensors& inputs) {
  std::erase_if(shapes_, [&](const NamedShapes& known) { return have_shapes(inputs, known); });
}

bool cost_follows_from_shapes(const Session& session, const NamedTensors& inputs) {
  try {
    return session.inspect(shapes_of(inputs)).complete;
  } catch (const std::exception&) {
    return false;  // As for a ragged batch, which the model takes in other shapes.
  }
}

}  // namespace headrace::server
