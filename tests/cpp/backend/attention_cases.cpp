#include <limits>

#include "backend/cases.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::Value;
using enum DType;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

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
            const Values inputs{lines(), lines(), lines(),
                                broadcast_to(g.input(dtype, {all}), {1, 2, all, all}),
                                ir::size_vector({0, a, a + b, all})};
            const ir::Attention packed{0.125, std::nullopt, false, max(a, max(b, c))};
            return Values{Value(packed, inputs, dtype, {1, all, 2, 64})};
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
  cases.push_back(converted_kv_cache_case(f16, f32, 64));
  cases.push_back(converted_kv_cache_case(bf16, f16, 13));
  cases.push_back(attention_case("causal", bf16, 64, 64, Bias::causal));
  cases.push_back(attention_case("undefined_rows", f32, 8, 8, Bias::undefined_rows));
  cases.push_back(attention_case("lowest_rows", f32, 32, 32, Bias::lowest_rows));
}

}  // namespace headrace::test
