// The softmax of attention. Each lane is a query, so nothing is reduced across lanes.
#pragma once

#include "cpu/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

/// Calls `visit(key, the scores of the key and the next Count - 1)`, which it may change.
template <int Count, class Visit>
HWY_INLINE int64_t for_keys(Rows<float> scores, int64_t key, int64_t end, const Visit& visit) {
  for (; key + Count <= end; key += Count) {
    Abreast<Count> some;
    some.for_each([&](Vector& v, int, int64_t c) { v = load(scores[key + c / kLanes]); });
    visit(key, some);
    some.for_each([&](Vector& v, int, int64_t c) { store(v, scores[key + c / kLanes]); });
  }
  return key;
}

/// Scales, biases and masks the scores of the queries from `first` on. Returns their largest.
inline HWY_FLATTEN Vector finish_scores(const ScorePanel& panel, int64_t first) {
  const ScorePanel p = panel;  // A copy, which stores cannot be thought to change.
  const Rows<float> scores{p.scores + first, kPanelWidth};
  const Vector queries = hn::Iota(kTag, static_cast<float>(first));
  Vector row_max = splat(p.sink);
  const auto finish = [&](int64_t key, auto& some) {
    const auto change = [&](const auto& changed) {
      some.for_each([&](Vector& v, int, int64_t c) { v = changed(v, key + c / kLanes); });
    };
    change([&](Vector v, int64_t) { return v * splat(p.scale); });
    if (p.softcap != 0)
      change([&](Vector v, int64_t) { return tanh(v * splat(1 / p.softcap)) * splat(p.softcap); });
    const auto combine = [&](const ScoreTerm& term, const auto& with) {
      if (term.by_key != nullptr)
        change([&](Vector v, int64_t k) { return with(v, splat(term.by_key[k])); });
      if (term.by_score != nullptr) {
        const Rows<const float> terms{term.by_score + first, kPanelWidth};
        change([&](Vector v, int64_t k) { return with(v, load(terms[k])); });
      }
    };
    combine(p.bias, [](Vector v, Vector bias) { return v + bias; });
    combine(p.fill, [](Vector v, Vector fill) { return hn::IfThenElse(hn::IsNaN(fill), v, fill); });
    if (key + kAbreast > p.visible + first) {  // Some may be hidden.
      change([&](Vector v, int64_t k) {
        const Vector hidden = (p.adds_causal_fill ? v : splat(0)) + splat(p.causal_fill);
        return hn::IfThenElse(queries > splat(static_cast<float>(k - p.visible)), v, hidden);
      });
    }
    if (key < p.first_visible + first + kLanes - 1) {
      change([&](Vector v, int64_t k) {
        const Vector last_query = splat(static_cast<float>(k - p.first_visible));
        return hn::IfThenElse(queries > last_query, splat(-kInfinity), v);
      });
    }
    // A NaN reaches the total in any case.
    Vector largest = splat(-kInfinity);
    some.for_each([&](Vector& v, int, int64_t c) { largest = c == 0 ? v : hn::Max(largest, v); });
    row_max = hn::Max(row_max, largest);
  };
  for_keys<1>(scores, for_keys<kAbreast>(scores, 0, p.keys, finish), p.keys, finish);
  return row_max;
}

inline HWY_FLATTEN void attention_weights(const ScorePanel& p) {
  for (int64_t first = 0; first < p.queries; first += kLanes) {
    const Rows<float> scores{p.scores + first, kPanelWidth};
    const int64_t keys = p.keys;
    const Vector row_max = finish_scores(p, first);
    Vector total = splat(0);
    const auto weigh = [&](int64_t, auto& some) {
      some = decay(each([&](Vector score) { return score - row_max; }, some));
      some.for_each([&](Vector& weight, int, int64_t) { total += weight; });
    };
    for_keys<1>(scores, for_keys<kAbreast>(scores, 0, keys, weigh), keys, weigh);
    if (p.sink != -kInfinity) {
      Abreast<1> sink;
      sink.for_each([&](Vector& v, int, int64_t) { v = splat(p.sink); });
      weigh(0, sink);
    }
    store(total, p.totals + first);
  }
}

// Magnitudes are ordered as their bits are, with NaN above infinity.
inline HWY_FLATTEN float largest_magnitude(Rows<const float> x, int64_t rows, int64_t columns) {
  const hn::RebindToSigned<Tag> bits;
  auto largest = hn::Zero(bits);
  for (int64_t r = 0; r < rows; ++r) {
    for_each_vector(columns, [&](int64_t c, int64_t lanes) {
      largest = hn::Max(largest, hn::BitCast(bits, hn::Abs(load(x[r] + c, lanes))));
    });
  }
  return hn::GetLane(hn::BitCast(kTag, hn::MaxOfLanes(bits, largest)));
}

inline HWY_FLATTEN void divide_rows(Rows<float> x, int64_t rows, int64_t columns,
                                    const float* divisors) {
  for (int64_t r = 0; r < rows; ++r) {
    const Vector factor = splat(1 / divisors[r]);
    for_each_vector(columns, [row = x[r], factor](int64_t c, int64_t lanes) {
      store(load(row + c, lanes) * factor, row + c, lanes);
    });
  }
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
