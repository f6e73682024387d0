#include "protocol/classification.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "model/tensors.h"
#include "support/failure.h"

namespace headrace::server {
namespace {

float from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  const float size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

Tensor widened(const Tensor& halves) {
  Tensor floats(DType::f32, halves.shape());
  std::ranges::transform(
      halves.elements<uint16_t>(), floats.elements<float>().begin(), [&](uint16_t bits) {
        return halves.dtype() == DType::f16 ? from_half(bits)
                                            : std::bit_cast<float>(uint32_t{bits} << 16);
      });
  return floats;
}

/// Ties go to the lower index, and NaNs come last.
template <class T>
void classify_row(std::span<const T> scores, const std::vector<std::string>& labels,
                  std::span<std::string> classes) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(order.begin(), order.begin() + std::ssize(classes), order.end(),
                    [&](size_t a, size_t b) {
                      if (std::isnan(scores[a]) != std::isnan(scores[b]))
                        return std::isnan(scores[b]);
                      return scores[a] > scores[b] || (!(scores[b] > scores[a]) && a < b);
                    });
  for (size_t i = 0; i < classes.size(); ++i) {
    const size_t index = order[i];
    classes[i] = text("{}:{}", std::to_string(scores[index]), index);
    if (index < labels.size() && !labels[index].empty()) classes[i] += ':' + labels[index];
  }
}

}  // namespace

Tensor classify(const Tensor& scores, bool has_batch_axis, uint64_t count,
                const std::vector<std::string>& labels) {
  if (scores.dtype() == DType::f16 || scores.dtype() == DType::bf16) {
    return classify(widened(scores), has_batch_axis, count, labels);
  }
  const int64_t rows = has_batch_axis ? scores.shape().front() : 1;
  const int64_t width = scores.element_count() / rows;
  const auto kept = static_cast<int64_t>(std::min<uint64_t>(count, width));
  Tensor classes(DType::string, has_batch_axis ? Shape{rows, kept} : Shape{kept});
  with_element_type(scores.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_arithmetic_v<T>) {
      for (int64_t row = 0; row < rows; ++row) {
        classify_row<T>(scores.elements<T>().subspan(row * width, width), labels,
                        classes.elements<std::string>().subspan(row * kept, kept));
      }
    } else {
      reject("strings cannot be classified");
    }
  });
  return classes;
}

}  // namespace headrace::server
