// What object detectors do with boxes.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/elements.h"
#include "lower/arrays.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

struct BoundingBox {
  std::array<float, 2> low;
  std::array<float, 2> high;

  /// From two opposite corners, or from a centre and a size.
  static BoundingBox from(std::span<const float> numbers, bool centred) {
    BoundingBox box{};
    for (size_t axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      box.low[axis] = centred ? a - b / 2 : std::min(a, b);
      box.high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
    return box;
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

/// A few boxes side by side, so that a candidate is compared with them in one vector.
struct BoxBlock {
  static constexpr size_t kBoxes = 8;
  using Numbers = std::array<float, kBoxes>;

  // An unused place is an empty box, which overlaps nothing.
  std::array<Numbers, 2> low{};
  std::array<Numbers, 2> high{};
  Numbers area{};

  void set(size_t place, const BoundingBox& box) {
    for (size_t axis = 0; axis < 2; ++axis) {
      low[axis][place] = box.low[axis];
      high[axis][place] = box.high[axis];
    }
    area[place] = box.area();
  }

  /// Whether the intersection over union of `box` and one of these exceeds `most`.
  bool covers(const BoundingBox& box, float most) const {
    Numbers shared{};
    const auto extent = [&](size_t axis, size_t i) {
      const float a = high[axis][i], b = box.high[axis], c = low[axis][i], d = box.low[axis];
      const float length = (b < a ? b : a) - (c < d ? d : c);
      return (length + std::abs(length)) / 2;
    };
    for (size_t i = 0; i < kBoxes; ++i) shared[i] = extent(0, i) * extent(1, i);
    int count = 0;
    for (size_t i = 0; i < kBoxes; ++i)
      count += static_cast<int>(shared[i] / (area[i] + box.area() - shared[i]) > most);
    return count > 0;
  }
};

struct Suppression {
  bool centred;
  int64_t most_kept;
  float most_overlap;
  std::optional<float> score_floor;

  /// The boxes that one class keeps, best first. Few are, so they come off a heap and are not
  /// sorted.
  Integers select(std::span<const float> boxes, std::span<const float> scores) const {
    Integers candidates, chosen;
    const float floor = score_floor.value_or(-std::numeric_limits<float>::infinity());
    const bool admits_floor = !score_floor;
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      if (scores[i] >= floor && (admits_floor || scores[i] > floor)) [[unlikely]]
        candidates.push_back(int64_t{i});
    }
    const auto is_worse = [&](int64_t a, int64_t b) {
      return scores[a] < scores[b] || (scores[a] == scores[b] && a > b);
    };
    std::ranges::make_heap(candidates, is_worse);
    std::vector<BoxBlock> kept;
    for (; !candidates.empty() && std::ssize(chosen) < most_kept; candidates.pop_back()) {
      std::ranges::pop_heap(candidates, is_worse);
      const BoundingBox box = BoundingBox::from(boxes.subspan(4 * candidates.back(), 4), centred);
      const auto covers = [&](const BoxBlock& better) { return better.covers(box, most_overlap); };
      if (std::ranges::any_of(kept, covers)) continue;
      if (chosen.size() % BoxBlock::kBoxes == 0) kept.emplace_back();
      kept.back().set(chosen.size() % BoxBlock::kBoxes, box);
      chosen.push_back(candidates.back());
    }
    return chosen;
  }
};

Tensors suppress(std::span<const Tensor> inputs, bool centred, StepContext& context) {
  const auto number = [&](size_t index) {
    return inputs[index].dtype() == DType::none
               ? std::nullopt
               : std::optional(inputs[index].elements<float>().front());
  };
  const int64_t most = inputs[2].dtype() == DType::none ? 0 : only_integer(inputs[2], "the limit");
  const Suppression rule{centred, most, number(3).value_or(0), number(4)};
  if (std::isnan(rule.most_overlap) || rule.most_overlap < 0 || rule.most_overlap > 1) {
    fail(ErrorKind::invalid_argument, "iou_threshold is {}, but must be from 0 to 1",
         rule.most_overlap);
  }
  const int64_t classes = inputs[1].shape()[1], count = inputs[1].shape()[2];
  std::vector<Integers> chosen(count == 0 ? 0 : inputs[1].shape()[0] * classes);
  context.parallel_for(std::ssize(chosen), [&](int64_t i) {
    chosen[i] = rule.select(inputs[0].elements<float>().subspan(i / classes * count * 4, count * 4),
                            inputs[1].elements<float>().subspan(i * count, count));
  });
  Integers triples;
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    for (const int64_t box : chosen[i])
      triples.insert(triples.end(), {i / classes, i % classes, box});
  }
  return {from_integers(DType::i64, {std::ssize(triples) / 3, 3}, triples)};
}

Value lower_suppression(const Node& node) {
  const Value &boxes = node.input(0), &scores = node.input(1);
  require_rank(scores, "the scores", 3, 3);
  if (boxes.shape() != Shape{scores.dim(0), scores.dim(2), 4}) {
    fail(ErrorKind::invalid_argument, "boxes of shape {} do not fit scores of shape {}",
         boxes.shape(), scores.shape());
  }
  const auto number = [&](size_t index, DType dtype) {
    const Value given = node.optional_input(index);
    return given && given.element_count() != 0 ? cast(as_scalar(given), dtype) : Value();
  };
  const auto step = [centred = node.flag_attr("center_point_box")](std::span<const Tensor> inputs,
                                                                   StepContext& context) {
    return suppress(inputs, centred, context);
  };
  return node
      .run({step}, {cast(boxes, DType::f32), cast(scores, DType::f32), number(2, DType::i64),
                    number(3, DType::f32), number(4, DType::f32)})
      .front();
}

Value lower_max_roi_pool(const Node& node) {
  const Value& x = node.input(0);
  const Value regions = cast(node.input(1), DType::f32);
  const Integers bins = node.attr<Integers>("pooled_shape");
  require_rank(x, "the input", 4, 4);
  require_rank(regions, "the regions", 2, 2);
  if (regions.dim(1) != 5 || bins.size() != 2 || std::ranges::min(bins) < 1 ||
      std::ranges::max(bins) > kLargestAttribute) {
    fail(ErrorKind::invalid_argument, "regions of shape {} cannot be pooled to {}", regions.shape(),
         bins);
  }
  // A corner lists its column before its row.
  const auto corner = [&](int64_t row_at) {
    const Value scaled =
        unsqueeze(slice(regions, 1, row_at, 2, -1), 2) * node.float_attr("spatial_scale", 1);
    return map(MapOp::sign, {scaled}) * floor(abs(scaled) + 0.5);
  };
  const Value start = corner(2), extent = maximum(corner(4) - start + 1, like(start, 1));
  const Value bin = extent / cast(unsqueeze(ir::size_vector(to_dims(bins)), 1), DType::f32);
  const Value images = cast(flattened(slice(regions, 1, 0, 1)), DType::i64);
  return channels_first(region_pool(ir::RegionPool::Method::largest_pixel, channels_last(x),
                                    ir::concat({start, bin, filled(bin.shape(), 0, DType::f32)}, 2),
                                    images, bins[0], bins[1]));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"MaxRoiPool", lower_max_roi_pool, 2, "pooled_shape spatial_scale"},
    {"NonMaxSuppression", lower_suppression, 5, "center_point_box"},
});

}  // namespace

std::span<const Operator> detection_operators() { return kOperators; }

}  // namespace headrace::ops
