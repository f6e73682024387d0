#include <array>
#include <functional>
#include <limits>

#include "backend/cases.h"
#include "base/elements.h"
#include "base/text.h"
#include "ir/attention.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::MapOp;
using ir::Value;
using enum DType;

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

enum class Bias : uint8_t {
  none,
  key_mask,
  hidden_rows,
  undefined_rows,
  lowest_rows,
  full,
  causal
};

Value bias_of(Graph& g, Bias bias, DType dtype, const Shape& scores) {
  const Shape keys{scores[0], 1, 1, scores[3]};
  switch (bias) {
    case Bias::key_mask: return g.input(dtype, keys, Fill::mask(kHidden));
    case Bias::hidden_rows:
    case Bias::undefined_rows: return g.input(dtype, keys, Fill::mask(kHidden, true));
    // The sum absorbs the scores, so every key of a row that is all hidden counts the same.
    case Bias::lowest_rows:
      return g.input(dtype, keys, Fill::mask(std::numeric_limits<float>::lowest(), true));
    case Bias::full: return g.input(dtype, {1, scores[1], scores[2], scores[3]});
    case Bias::causal: return causal_bias(dtype, scores[2], scores[3]);
    default: return {};
  }
}

// The symbols are the batch, the queries, and how many more keys than queries there are.
Case attention_case(const std::string& name, DType dtype, int64_t head_size,
                    int64_t value_head_size, Bias bias) {
  return {
      named("attention_" + name, dtype),
      Rounding::products,
      {{2, 19, 4}, {1, 1, 0}, {2, 1, 300}, {1, 128, 0}, {1, 70, 131}, {2, 65, 0}, {2, 0, 3}},
      [=](Graph& g) {
        constexpr int64_t kHeads = 2;
        const Dim batch = g.size(0), queries = g.size(1), keys = queries + g.size(2);
        const Value q = permute(g.input(dtype, {batch, queries, kHeads, head_size}), {0, 2, 1, 3});
        const Value k = g.input(dtype, {batch, kHeads, keys, head_size});
        const Value v = g.input(dtype, {batch, kHeads, keys, value_head_size});
        const Value added = bias_of(g, bias, dtype, {batch, kHeads, queries, keys});
        return Values{permute(attention(q, k, v, added, bias == Bias::hidden_rows), {0, 2, 1, 3})};
      }};
}

Case decoder_case(DType dtype) {
  return {named("decoder_with_cache", dtype),
          Rounding::products,
          {{5, 0}, {1, 5}, {1, 6}, {1, 7}, {40, 30}},
          [=](Graph& g) {
            const Dim fresh = g.size(0), past = g.size(1);
            const Value qkv = linear(g, g.input(dtype, {1, fresh, 128}), 384);
            const auto part = [&](int64_t i) {
              return permute(reshape(slice(qkv, 2, 128 * i, 128), {1, fresh, 2, 64}), {0, 2, 1, 3});
            };
            const Value k = ir::concat({g.input(dtype, {1, 2, past, 64}), part(1)}, 2);
            const Value v = ir::concat({g.input(dtype, {1, 2, past, 64}), part(2)}, 2);
            return Values{attention(part(0), k, v, causal_bias(dtype, fresh, past + fresh)), k, v};
          }};
}

// The KV cache is of another type than the model, as `precision` leaves it.
Case converted_kv_cache_case(DType dtype, DType cached, int64_t head_size) {
  return {named("decoder_with_" + to_string(cached) + "_cache", dtype),
          Rounding::products,
          {{5, 0}, {1, 5}, {1, 300}, {70, 30}},
          [=](Graph& g) {
            const Dim fresh = g.size(0), past = g.size(1);
            const auto heads = [&] {
              return permute(g.input(dtype, {1, fresh, 2, head_size}), {0, 2, 1, 3});
            };
            const auto extended = [&] {
              return ir::concat({g.input(cached, {1, 2, past, head_size}), cast(heads(), cached)},
                                2);
            };
            const Value q = heads(), k = extended(), v = extended();
            return Values{attention(q, cast(k, dtype), cast(v, dtype), {}), k, v};
          }};
}

Case gqa_case(DType dtype) {
  return {named("attention_with_shared_heads", dtype),
          Rounding::products,
          {{2, 19, 4}, {2, 1, 70}, {1, 70, 0}},
          [=](Graph& g) {
            const Dim batch = g.size(0), queries = g.size(1), keys = queries + g.size(2);
            const auto shared = [&] {
              const Value x = g.input(dtype, {batch, 2, 1, keys, 32});
              return merge_axes(broadcast_to(x, {batch, 2, 3, keys, 32}), 1, 3);
            };
            return Values{attention(g.input(dtype, {batch, 6, queries, 32}), shared(), shared(),
                                    g.input(dtype, {1, 6, queries, keys}))};
          }};
}

// Stored, so that kernels must find its hidden tiles themselves. It has a window, and hides the
// first keys, so that the earliest queries may see none.
Case stored_mask_case(DType dtype, int64_t head_size, double hidden) {
  return {named(text("attention_with_a_stored_mask_and_heads_of_{}", head_size), dtype),
          Rounding::products,
          {{2, 530, 300, 0}, {3, 400, 1000, 150}, {1, 70, 5, 0}},
          [=](Graph& g) {
            const Dim batch = g.size(0), length = g.size(1);
            const auto lines = [&] { return g.input(dtype, {batch, 2, length, head_size}); };
            const Value key = ir::positions({length, length}, 1);
            const Value distance = ir::positions({length, length}, 0) - key;
            const Value first = g.input(i64, {batch, 1, 1, 1}, Fill::index(0, g.size(3) + 1));
            const auto at_most = [](const Value& a, const Value& b) {
              return ir::map(MapOp::less_equal, {a, b});
            };
            const Value in_window =
                ir::map(MapOp::bit_and, {at_most(ir::integer_scalar(0), distance),
                                         at_most(distance, ir::size_scalar(g.size(2)))});
            const Value visible = ir::map(MapOp::bit_and, {in_window, at_most(first, key)});
            const Value bias = select(visible, ir::scalar(0, dtype), ir::scalar(hidden, dtype));
            return Values{attention(lines(), lines(), lines(), bias, hidden == kHidden)};
          }};
}

// More tiles than a GPU has multiprocessors, so that a persistent block takes several.
Case many_heads_case(DType dtype, Bias bias) {
  return {named(bias == Bias::causal ? "causal_attention_of_many_heads" : "attention_of_many_heads",
                dtype),
          Rounding::products,
          {{9, 290}},
          [=](Graph& g) {
            const Shape scores{g.size(0), 12, g.size(1), g.size(1)};
            const auto lines = [&] { return g.input(dtype, {g.size(0), 12, g.size(1), 8}); };
            return Values{attention(lines(), lines(), lines(), bias_of(g, bias, dtype, scores))};
          }};
}

// The symbols are the lengths of three sequences.
Case packed_case(DType dtype) {
  return {named("attention_of_packed_sequences", dtype),
          Rounding::products,
          {{19, 3, 70}, {1, 0, 1}, {64, 200, 129}, {0, 0, 0}},
          [=](Graph& g) {
            const Dim a = g.size(0), b = g.size(1), c = g.size(2), all = a + b + c;
            const auto lines = [&] {
              return permute(g.input(dtype, {1, all, 2, 64}), {0, 2, 1, 3});
            };
            const auto by_key = [&](const Value& x) { return broadcast_to(x, {1, 2, all, all}); };
            const Value fill =
                select(g.input(boolean, {all}), ir::scalar(kNaN, dtype), ir::scalar(-2, dtype));
            const Values inputs{lines(),      lines(),
                                lines(),      by_key(g.input(dtype, {all})),
                                by_key(fill), ir::size_vector({0, a, a + b, all})};
            const ir::Attention packed{.scale = 0.125,
                                       .has_bias = true,
                                       .has_fill = true,
                                       .longest_sequence = max(a, max(b, c))};
            return Values{Value(packed, inputs, dtype, {1, all, 2, 64})};
          }};
}

// ---- One special element in q, k or v

/// What a spelling of masked attention is made from.
struct Masking {
  Value scores;
  Value is_real;  ///< Of each key. Every third row of keys has none.
  Value is_past;  ///< The causal mask.

  Value number(double x) const { return ir::scalar(x, scores.dtype()); }
  Value added(const Value& visible, double hidden) const {
    return broadcast_to(select(visible, number(0), number(hidden)), scores.shape());
  }
  Value filled(const Value& visible, const Value& x, double hidden) const {
    return select(visible, x, number(hidden));
  }
  /// Finite, and low enough to absorb a score. Float16 has no such number.
  double absorbing() const { return scores.dtype() == f16 ? kHidden : -1e9; }
};

using Weigh = std::function<Value(const Masking&)>;

enum Operand : uint8_t { kQuery, kKey, kValue, kNoOperand };
enum Special : uint8_t { kNotANumber, kPlusInfinity, kMinusInfinity, kHuge };

/// The queries, how many more keys there are, and then which line of which operand gets what.
std::vector<Sizes> special_calls(DType dtype) {
  std::vector<Sizes> calls{
      {140, 3, 130, kNoOperand, kNotANumber}, {140, 3, 141, kKey, kNotANumber},
      {140, 0, 135, kKey, kPlusInfinity},     {140, 0, 133, kValue, kMinusInfinity},
      {140, 0, 9, kQuery, kNotANumber},       {65, 0, 64, kValue, kNotANumber},
      {65, 0, 0, kKey, kMinusInfinity},       {3, 2, 0, kQuery, kPlusInfinity},
      {2, 0, 1, kKey, kNotANumber},           {1, 70, 11, kKey, kNotANumber},
      {1, 70, 12, kKey, kPlusInfinity},       {1, 70, 13, kValue, kNotANumber},
      {1, 70, 0, kQuery, kNotANumber}};
  if (dtype == f16) return calls;
  calls.insert(
      calls.end(),
      {{140, 0, 134, kKey, kHuge}, {140, 0, 136, kValue, kHuge}, {1, 70, 14, kKey, kHuge}});
  return calls;
}

// Four heads of queries share two of keys. The element is in the second of those, of both
// sequences.
Case special_case(const std::string& name, DType dtype, const Weigh& weigh) {
  return {named("attention_with_specials_" + name, dtype), Rounding::products, special_calls(dtype),
          [=](Graph& g) {
            constexpr int64_t kHeadSize = 16;
            const Dim queries = g.size(0), keys = queries + g.size(1);
            // As floats, or the comparison of two sizes would become a guard.
            const auto is = [](const Value& x, const Dim& number) {
              return ir::map(MapOp::equal, {cast(x, f32), cast(ir::size_scalar(number), f32)});
            };
            const std::array specials{kNaN, -kHidden, kHidden, 1e30};
            const Value special =
                take(ir::constant(from_reals(dtype, {4}, specials)), ir::size_scalar(g.size(4)), 0);
            const auto operand = [&](Operand which, int64_t heads, const Dim& lines) {
              const Shape shape{2, heads, lines, kHeadSize};
              const Value place =
                  reshape(ir::iota(heads * lines * kHeadSize), {heads, lines, kHeadSize});
              const Value is_here =
                  ir::map(MapOp::bit_and, {is(place, (lines + g.size(2)) * kHeadSize + 5),
                                           is(ir::size_scalar(g.size(3)), int64_t{which})});
              return select(is_here, special, g.input(dtype, shape));
            };
            const auto shared = [&](Operand which) {
              const Value x = unsqueeze(operand(which, 2, keys), 2);
              return merge_axes(broadcast_to(x, {2, 2, 2, keys, kHeadSize}), 1, 3);
            };
            const Value q = operand(kQuery, 4, queries), k = shared(kKey), v = shared(kValue);
            const Value padding = g.input(dtype, {2, 4, 1, keys}, Fill::mask(1, true));
            const Value query = unsqueeze(ir::iota(queries) + ir::size_scalar(g.size(1)), 1);
            const Masking masking{
                .scores = matmul(q * 0.25, permute(k, {0, 1, 3, 2})),
                .is_real = ir::map(MapOp::equal, {padding, ir::scalar(0, dtype)}),
                .is_past = ir::map(MapOp::less_equal, {unsqueeze(ir::iota(keys), 0), query})};
            return Values{matmul(weigh(masking), v)};
          }};
}

void add_special_cases(Cases& cases, DType dtype) {
  const auto add = [&](const std::string& name, const Weigh& weigh) {
    cases.push_back(special_case(name, dtype, weigh));
  };
  add("added_causal",
      [](const Masking& m) { return softmax(m.scores + m.added(m.is_past, m.absorbing())); });
  add("undefined_rows", [](const Masking& m) {
    const Value weights = softmax(m.scores + m.added(m.is_real, kHidden));
    return select(ir::map(MapOp::is_nan, {weights}), m.number(0), weights);
  });
  if (dtype == bf16) return;
  add("filled_causal",
      [](const Masking& m) { return softmax(m.filled(m.is_past, m.scores, -6e4)); });
  add("filled_keys", [](const Masking& m) { return softmax(m.filled(m.is_real, m.scores, -6e4)); });
  add("tied_fills", [](const Masking& m) {
    const Value padded = m.scores + m.added(m.is_real, m.absorbing());
    return softmax(m.filled(m.is_past, padded, m.absorbing()));
  });
  add("masked_rows", [](const Masking& m) {
    // One case for each kind of bias: by key, and by score.
    Value bias = m.added(m.is_real, kHidden);
    if (m.scores.dtype() == f16) bias = bias + m.added(m.is_past, kHidden);
    return select(ir::wholly_masked_rows(bias), m.number(0), softmax(m.scores + bias));
  });
}

// Neither the sum of the values nor `q . k` fits float32, but with their factors both do.
Case overflow_case(DType dtype) {
  return {named("attention_near_overflow", dtype),
          Rounding::products,
          {{70, 200}, {1, 300}},
          [=](Graph& g) {
            const Value q = g.input(dtype, {1, 2, g.size(0), 16}, Fill::normal(0, 0x1p62));
            const Value k = g.input(dtype, {1, 2, g.size(1), 16}, Fill::normal(0, 0x1p63));
            const Value v = g.input(dtype, {1, 2, g.size(1), 16}, Fill::normal(1e37, 2e38));
            return Values{matmul(softmax(matmul(q * 0.25, permute(k * 0.5, {0, 1, 3, 2}))), v)};
          }};
}

}  // namespace

void add_attention_cases(Cases& cases) {
  for (const DType dtype : {f32, f16}) {
    cases.push_back(attention_case("plain", dtype, 64, 64, Bias::none));
    cases.push_back(attention_case("key_mask", dtype, 32, 32, Bias::key_mask));
    cases.push_back(attention_case("hidden_rows", dtype, 64, 64, Bias::hidden_rows));
    cases.push_back(attention_case("causal", dtype, 128, 128, Bias::causal));
    cases.push_back(attention_case("full_bias", dtype, 40, 24, Bias::full));
    cases.push_back(attention_case("odd_heads", dtype, 13, 7, Bias::causal));
    cases.push_back(attention_case("widest_heads", dtype, 256, 256, Bias::none));
    cases.push_back(decoder_case(dtype));
    cases.push_back(gqa_case(dtype));
    cases.push_back(packed_case(dtype));
    cases.push_back({named("encoder_layer", dtype),
                     Rounding::products,
                     {{2, 21}, {1, 1}, {3, 64}},
                     [=](Graph& g) {
                       const Value x = g.input(dtype, {g.size(0), g.size(1), 64});
                       const Value mask =
                           g.input(dtype, {g.size(0), g.size(1)}, Fill::mask(kHidden));
                       return Values{encoder_layer(g, x, mask, 2)};
                     }});
  }
  for (const DType dtype : {f32, f16, bf16}) add_special_cases(cases, dtype);
  for (const DType dtype : {f32, bf16}) cases.push_back(overflow_case(dtype));
  cases.push_back(stored_mask_case(f16, 80, kHidden));
  cases.push_back(stored_mask_case(bf16, 16, -1e30));
  cases.push_back(stored_mask_case(f32, 16, -1e30));
  cases.push_back(many_heads_case(f16, Bias::key_mask));
  cases.push_back(many_heads_case(f16, Bias::causal));
  cases.push_back(converted_kv_cache_case(f16, f32, 64));
  cases.push_back(converted_kv_cache_case(bf16, f16, 13));
  cases.push_back(attention_case("causal", bf16, 64, 64, Bias::causal));
  cases.push_back(attention_case("undefined_rows", f32, 8, 8, Bias::undefined_rows));
  cases.push_back(attention_case("lowest_rows", f32, 32, 32, Bias::lowest_rows));
}

}  // namespace headrace::test
