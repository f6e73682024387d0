// The operators of ai.onnx.ml that prepare features, and those on maps.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/elements.h"
#include "lower/arrays.h"
#include "lower/moves.h"
#include "ops/families.h"
#include "ops/ml/ml.h"
#include "ops/tensor/casts.h"
#include "ops/text/dictionary.h"

namespace headrace::ops {
namespace {

Value lower_feature_extractor(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 1);
  const Value rows = x.rank() == 1 ? unsqueeze(x, 0) : x;
  return take(rows, flattened(node.input(1)), rows.rank() - 1);
}

Value lower_binarizer(const Node& node) {
  const Value& x = node.input(0);
  return cast(as_reals(x) > node.float_attr("threshold", 0), x.dtype());
}

/// One number for all features of `x`, or one for each.
Value per_feature(const Tensor& numbers, const Value& x) {
  const Value vector = cast(ir::constant(numbers), x.dtype());
  return broadcast_to(numbers.element_count() == 1 ? as_scalar(vector) : vector, x.shape());
}

Value lower_scaler(const Node& node) {
  Value x = as_reals(node.input(0));
  if (const auto offset = find_list(node, {"offset"})) x = x - per_feature(*offset, x);
  if (const auto scale = find_list(node, {"scale"})) x = x * per_feature(*scale, x);
  return cast(x, DType::f32);
}

Value lower_imputer(const Node& node) {
  const Value& x = node.input(0);
  const Value fill =
      per_feature(required_list(node, {"imputed_value_floats", "imputed_value_int64s"}), x);
  if (!is_float(x.dtype())) {
    return select(equal(x, ir::integer_scalar(node.int_attr("replaced_value_int64", 0), x.dtype())),
                  fill, x);
  }
  const double replaced = node.float_attr("replaced_value_float", 0);
  return select(std::isnan(replaced) ? map(MapOp::is_nan, {x}) : equal(x, like(x, replaced)), fill,
                x);
}

Value lower_normalizer(const Node& node) {
  const Value x = cast(feature_rows(node), DType::f32);
  const auto kind = node.choice_attr("norm", {"MAX", "L1", "L2"});
  Value norm = kind == "L1" ? sum(abs(x), {1}) : sqrt(sum(x * x, {1}));
  if (kind == "MAX") norm = reduce(ReduceOp::maximum, x, {1});
  return reshape(select(equal(norm, like(x, 0)), x, x / norm), node.input(0).shape());
}

Value lower_feature_vectorizer(const Node& node) {
  const Integers widths = node.attr<Integers>("inputdimensions");
  if (widths.size() != node.inputs().size() || std::ranges::min(widths) < 0) {
    fail(ErrorKind::invalid_model, "the widths {} do not fit {} inputs", widths,
         node.inputs().size());
  }
  Values parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Value x = cast(feature_rows(node.with_inputs({node.input(i)})), DType::f32);
    const Dim kept = min(x.dim(1), widths[i]);
    parts.push_back(pad(slice(x, 1, 0, kept), 1, 0, widths[i] - kept, like(x, 0)));
  }
  return concat(parts, 1);
}

Value lower_one_hot_encoder(const Node& node) {
  const Value& x = node.any_input(0);
  const Tensor categories = required_list(node, {"cats_strings", "cats_int64s"});
  const bool allows_others = node.flag_attr("zeros", true);
  if (allows_others && x.dtype() != DType::string && categories.dtype() != DType::string) {
    const Value codes = unsqueeze(cast(node.input(0), DType::i64), x.rank());
    return cast(equal(codes, ir::constant(categories)), DType::f32);
  }
  const auto step = [=, known = node.prepared([&] { return Dictionary(categories); })](
                        std::span<const Tensor> inputs, StepContext& /*context*/) {
    const Integers positions = known->find(inputs[0]);
    const int64_t unknown = std::ranges::find(positions, Dictionary::kMissing) - positions.begin();
    if (!allows_others && unknown < std::ssize(positions)) {
      fail(ErrorKind::invalid_argument, "element {} of the input is not among the categories",
           unknown);
    }
    return Tensors{from_integers(DType::i64, inputs[0].shape(), positions)};
  };
  const Value positions = unsqueeze(node.run({step}, {x}).front(), x.rank());
  return cast(equal(positions, ir::iota(categories.element_count())), DType::f32);
}

/// Keys with their values, and a value for any other key.
class LookupTable {
 public:
  LookupTable(const Tensor& keys, const Tensor& values, const Tensor& fallback)
      : keys_(keys), count_(keys.element_count()) {
    if (values.element_count() != count_) {
      fail(ErrorKind::invalid_model, "there are {} keys but {} values", count_,
           values.element_count());
    }
    if (fallback.dtype() != values.dtype() || fallback.element_count() != 1) {
      fail(ErrorKind::invalid_model, "the default must be one {}", values.dtype());
    }
    Integers positions(count_ + 1, Dictionary::kMissing);
    std::iota(positions.begin(), positions.end() - 1, 0);
    values_ = picked(values, positions, {count_ + 1});
    if (values.dtype() == DType::string) {
      values_.elements<std::string>().back() = fallback.elements<std::string>().front();
    } else {
      std::memcpy(row_of(values_, count_).data(), fallback.data(), fallback.byte_count());
    }
  }

  Tensor operator()(const Tensor& queries) const {
    Integers positions = keys_.find(queries);
    std::ranges::replace(positions, Dictionary::kMissing, count_);
    if (!is_computable(values_.dtype())) return picked(values_, positions, queries.shape());
    Tensor found(values_.dtype(), queries.shape());
    with_type(values_.dtype(), [&]<class T> {
      const std::span values = values_.elements<const T>();
      std::ranges::transform(positions, found.elements<T>().begin(),
                             [&](int64_t i) { return values[i]; });
    });
    return found;
  }

 private:
  Dictionary keys_;
  int64_t count_;
  Tensor values_;  ///< The last is the fallback.
};

Tensor default_of(const Node& node, DType dtype) {
  if (dtype == DType::string) {
    return find_list(node, {"default_tensor", "default_string"})
        .value_or(from_strings({1}, {"_Unused"}));
  }
  const auto given =
      find_list(node, {"default_tensor", is_float(dtype) ? "default_float" : "default_int64"});
  return given ? converted(*given, dtype)
               : from_reals(dtype, {1}, std::array{is_float(dtype) ? -0.0 : -1.0});
}

template <class Make>
Value looked_up(const Node& node, Make make_table) {
  const auto step = [table = node.prepared(make_table)](std::span<const Tensor> inputs,
                                                        StepContext& /*context*/) {
    return Tensors{(*table)(inputs[0])};
  };
  return node.run({step}, {node.any_input(0)}).front();
}

/// From strings to integers or back, whichever the input calls for.
LookupTable two_way_table(const Node& node, const Tensor& strings, const Tensor& integers) {
  return node.any_input(0).dtype() == DType::string
             ? LookupTable(strings, integers, default_of(node, DType::i64))
             : LookupTable(integers, strings, default_of(node, DType::string));
}

Value lower_category_mapper(const Node& node) {
  return looked_up(node, [&] {
    return two_way_table(node, required_list(node, {"cats_strings"}),
                         required_list(node, {"cats_int64s"}));
  });
}

/// A gather in place of a search, which needs no graph break; no value unless the keys are
/// integers that lie close together.
Value gathered_by_key(const Value& x, const Tensor& keys, const Tensor& values,
                      const Tensor& fallback) {
  constexpr int64_t kMostEntries = 1 << 16, kFarthestKey = 1 << 30;
  if (keys.dtype() != x.dtype() || (x.dtype() != DType::i64 && x.dtype() != DType::i32) ||
      !is_computable(values.dtype()) || keys.element_count() == 0) {
    return {};
  }
  const auto [lowest, highest] = std::ranges::minmax(to_integers(keys));
  if (lowest < -kFarthestKey || highest > kFarthestKey || highest - lowest > kMostEntries)
    return {};
  // One more entry at each end stands for all that lies beyond.
  Integers range(highest - lowest + 3);
  std::iota(range.begin(), range.end(), lowest - 1);
  const Tensor table =
      LookupTable(keys, values, fallback)(from_integers(x.dtype(), {std::ssize(range)}, range));
  const Value first = ir::integer_scalar(range.front()), last = ir::integer_scalar(range.back());
  return take(ir::constant(table), clamp(cast(x, DType::i64), first, last) - first, 0);
}

Value lower_label_encoder(const Node& node) {
  if (const auto classes = find_list(node, {"classes_strings"})) {
    return looked_up(node, [&] {
      const Tensor numbers(DType::i64, classes->shape());
      std::iota(numbers.elements<int64_t>().begin(), numbers.elements<int64_t>().end(), 0);
      return two_way_table(node, *classes, numbers);
    });
  }
  const Tensor keys =
      required_list(node, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"});
  const Tensor values =
      required_list(node, {"values_tensor", "values_strings", "values_int64s", "values_floats"});
  const Tensor fallback = default_of(node, values.dtype());
  if (Value found = gathered_by_key(node.any_input(0), keys, values, fallback)) return found;
  return looked_up(node, [&] { return LookupTable(keys, values, fallback); });
}

Value lower_zip_map(const Node& node) {
  const Tensor labels = required_list(node, {"classlabels_strings", "classlabels_int64s"});
  const Value scores = feature_rows(node);
  if (scores.dim(1) != labels.element_count()) {
    fail(ErrorKind::invalid_argument, "the input has shape {}, but there are {} labels",
         node.input(0).shape(), labels.element_count());
  }
  const auto step = [labels](std::span<const Tensor> inputs, StepContext& /*context*/) {
    // Maps reach the caller as they are, so they share nothing with the model or its inputs.
    const Tensor keys = cloned(labels);
    const auto rows = std::make_shared<Tensor>(cloned(inputs[0]));
    const int64_t width = keys.element_count();
    Tensors maps(rows->shape()[0]);
    for (int64_t i = 0; i < std::ssize(maps); ++i) {
      maps[i] = Tensor::map(
          keys, {DType::f32, {width}, &rows->elements<float>()[i * width], Device::cpu(), rows});
    }
    return Tensors{Tensor::sequence(std::move(maps))};
  };
  return node.run({step}, {cast(scores, DType::f32)}).front();
}

Value lower_dict_vectorizer(const Node& node) {
  const Tensor words = required_list(node, {"string_vocabulary", "int64_vocabulary"});
  const auto step = [width = words.element_count(), columns = node.prepared([&] {
    return Dictionary(words);
  })](std::span<const Tensor> inputs, StepContext& /*context*/) {
    const Integers found = columns->find(inputs[0].keys());
    Integers positions(width, Dictionary::kMissing);
    for (int64_t i = 0; i < std::ssize(found); ++i) {
      if (found[i] != Dictionary::kMissing) positions[found[i]] = i;
    }
    return Tensors{picked(inputs[0].values(), positions, {1, width})};
  };
  return node.run({step}, {node.input(0, DType::map)}).front();
}

// The values are cast before they are placed, so that the gaps are the new type's zeros.
Value lower_cast_map(const Node& node) {
  const bool sparse = node.choice_attr("map_form", {"DENSE", "SPARSE"}) == "SPARSE";
  const auto step = [sparse, width = node.count_attr("max_map", 1)](std::span<const Tensor> inputs,
                                                                    StepContext& /*context*/) {
    const Integers keys = to_integers(inputs[0].keys());
    Integers order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t i) { return keys[i]; });
    const Tensor placed(DType::i64, {1, sparse ? width : std::ssize(order)});
    const std::span<int64_t> positions = placed.elements<int64_t>();
    std::ranges::fill(positions, Dictionary::kMissing);
    if (!sparse) std::ranges::copy(order, positions.begin());
    for (int64_t i = 0; sparse && i < std::ssize(keys); ++i) {
      if (keys[i] < 0) fail(ErrorKind::invalid_argument, "the key {} is negative", keys[i]);
      if (keys[i] < width) positions[keys[i]] = i;
    }
    return Tensors{inputs[0].values(), placed};
  };
  const Values parts = node.run({step}, {node.input(0, DType::map)});
  const auto target = node.choice_attr("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  const DType number = target == "TO_FLOAT" ? DType::f32 : DType::i64;
  const Value values = cast_to(node, parts[0], target == "TO_STRING" ? DType::string : number);
  const auto place = [](std::span<const Tensor> inputs, StepContext& /*context*/) {
    return Tensors{picked(inputs[0], to_integers(inputs[1]), inputs[1].shape())};
  };
  return node.run({place}, {values, parts[1]}).front();
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ai.onnx.ml.ArrayFeatureExtractor", moving<lower_feature_extractor>, 2},
    {"ai.onnx.ml.Binarizer", lower_binarizer, 1, "threshold"},
    {"ai.onnx.ml.CastMap", lower_cast_map, 1, "cast_to map_form max_map"},
    {"ai.onnx.ml.CategoryMapper", lower_category_mapper, 1,
     "cats_int64s cats_strings default_int64 default_string"},
    {"ai.onnx.ml.DictVectorizer", lower_dict_vectorizer, 1, "int64_vocabulary string_vocabulary"},
    {"ai.onnx.ml.FeatureVectorizer", lower_feature_vectorizer, kVariadic, "inputdimensions"},
    {"ai.onnx.ml.Imputer", lower_imputer, 1,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"ai.onnx.ml.LabelEncoder", lower_label_encoder, 1,
     "classes_strings default_float default_int64 default_string default_tensor keys_floats "
     "keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings "
     "values_tensor"},
    {"ai.onnx.ml.Normalizer", lower_normalizer, 1, "norm"},
    {"ai.onnx.ml.OneHotEncoder", lower_one_hot_encoder, 1, "cats_int64s cats_strings zeros"},
    {"ai.onnx.ml.Scaler", lower_scaler, 1, "offset scale"},
    {"ai.onnx.ml.ZipMap", lower_zip_map, 1, "classlabels_int64s classlabels_strings"},
});

}  // namespace

std::span<const Operator> ml_feature_operators() { return kOperators; }

}  // namespace headrace::ops
