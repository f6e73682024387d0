// Attention whose lengths are data, and the cache that it appends to.
#include <limits>

#include "backend/cases.h"
#include "ir/attention.h"

namespace headrace::test {
namespace {

using ir::Attention;
using ir::Value;
using enum DType;

constexpr Attention::Band kCausal{.before = std::nullopt, .after = 0};

struct Heads {
  int64_t queries;
  int64_t keys;
  int64_t size;
  int64_t value_size;
};

Value by_head(Graph& g, DType dtype, const Dim& rows, int64_t heads, int64_t size) {
  return permute(g.input(dtype, {g.size(0), rows, heads, size}), {0, 2, 1, 3});
}

Value attended(Graph& g, const Attention& attention, Values inputs, const Value& starts,
               const Value& lengths) {
  const Value q = inputs[0];
  const Shape shape{q.dim(0), q.dim(2), q.dim(1), inputs[2].dim(3)};
  if (attention.has_bias) {
    const Shape scores{q.dim(0), q.dim(1), q.dim(2), inputs[1].dim(2)};
    const Fill fill = attention.zero_rows == Attention::ZeroRows::masked
                          ? Fill::mask(-std::numeric_limits<double>::infinity(), true)
                          : Fill::normal();
    inputs.push_back(broadcast_to(g.input(q.dtype(), {q.dim(2), scores[3]}, fill), scores));
  }
  if (attention.has_sinks) inputs.push_back(g.input(q.dtype(), {q.dim(1)}, Fill::normal(2)));
  inputs.insert(inputs.end(), {starts, lengths});
  return {attention, inputs, q.dtype(), shape};
}

// The symbols are the batch, the new tokens, and the rows of the past.
Case appending_case(const std::string& name, DType dtype, const Heads& heads,
                    const Attention& attention) {
  return {named("kv_cache_" + name, dtype),
          Rounding::products,
          {{3, 1, 70}, {2, 3, 700}, {1, 1, 0}, {2, 150, 90}, {1, 1, 2300}, {2, 0, 5}},
          [=](Graph& g) {
            const Dim batch = g.size(0), fresh = g.size(1), past = g.size(2);
            const Value starts = g.input(i64, {batch}, Fill::index(floor_div(past, 3), past + 1));
            const auto cache = [&](int64_t size) {
              return ir::append(g.input(dtype, {batch, heads.keys, past, size}),
                                by_head(g, dtype, fresh, heads.keys, size), starts, past + fresh);
            };
            const Values inputs{by_head(g, dtype, fresh, heads.queries, heads.size),
                                cache(heads.size), cache(heads.value_size)};
            return Values{attended(g, attention, inputs, starts, starts + ir::size_scalar(fresh)),
                          inputs[1], inputs[2]};
          }};
}

/// RoPE on `[B, S, H, D]`, with the elements of a pair side by side or half a head apart.
Value rotated(Graph& g, const Value& x, bool interleaved) {
  const int axis = interleaved ? 4 : 3;
  const Dim pairs = floor_div(x.dim(3), 2);
  const Shape split = interleaved ? Shape{pairs, 2} : Shape{2, pairs};
  const Value paired = reshape(x, {x.dim(0), x.dim(1), x.dim(2), split[0], split[1]});
  const auto term = [&](int64_t member) {
    return slice(paired, axis, member, 1) *
           g.input(x.dtype(), {x.dim(0), x.dim(1), 1, split[0], split[1]}, Fill::normal(0.5));
  };
  return permute(merge_axes(term(0) + term(1), 3, 5), {0, 2, 1, 3});
}

// A GPU's decode attention does the RoPE too: of queries and keys together, or of each.
Case rotating_case(const std::string& name, bool interleaved, const Attention& attention) {
  constexpr int64_t kHeads = 6, kKeyHeads = 2, kSize = 64;
  return {"kv_cache_" + name,
          Rounding::products,
          {{3, 1, 70}, {2, 3, 700}, {1, 1, 2300}, {2, 40, 9}},
          [=](Graph& g) {
            const Dim batch = g.size(0), fresh = g.size(1), past = g.size(2);
            const auto heads = [&](int64_t count) {
              return rotated(g, g.input(f16, {batch, fresh, count, kSize}), interleaved);
            };
            const Value both = heads(interleaved ? kHeads : kHeads + kKeyHeads);
            const Value keys = interleaved ? heads(kKeyHeads) : slice(both, 1, kHeads, kKeyHeads);
            const Value starts = g.input(i64, {batch}, Fill::index(floor_div(past, 3), past + 1));
            const auto cache = [&](const Value& rows) {
              return ir::append(g.input(f16, {batch, kKeyHeads, past, kSize}), rows, starts,
                                past + fresh);
            };
            const Values inputs{slice(both, 1, 0, kHeads), cache(keys),
                                cache(by_head(g, f16, fresh, kKeyHeads, kSize))};
            return Values{attended(g, attention, inputs, starts, starts + ir::size_scalar(fresh)),
                          inputs[1], inputs[2]};
          }};
}

// Queries may lie before the first key or after the last, and a sequence may have no keys.
Case reading_case(const std::string& name, DType dtype, const Attention& attention) {
  return {named("attention_with_lengths_" + name, dtype),
          Rounding::products,
          {{5, 1, 70}, {4, 2, 600}, {6, 3, 1}, {3, 140, 200}, {2, 1, 0}},
          [=](Graph& g) {
            const Dim batch = g.size(0), queries = g.size(1), keys = g.size(2);
            const Values inputs{by_head(g, dtype, queries, 4, 32),
                                g.input(dtype, {batch, 2, keys, 32}),
                                g.input(dtype, {batch, 2, keys, 32})};
            const Value starts = g.input(i64, {batch}, Fill::index(-queries, keys + 1));
            return Values{attended(g, attention, inputs, starts,
                                   g.input(i64, {batch}, Fill::index(0, keys + 1)))};
          }};
}

Case append_case(DType dtype, int64_t size) {
  return {named("append", dtype),
          Rounding::none,
          {{3, 2, 7, 0}, {1, 300, 0, 5}, {2, 0, 4, 0}, {2, 1, 900, 100}},
          [=](Graph& g) {
            const Dim batch = g.size(0), fresh = g.size(1), past = g.size(2);
            const Value starts = g.input(i64, {batch}, Fill::index(0, past + 1));
            return Values{ir::append(g.input(dtype, {batch, 2, past, size}),
                                     by_head(g, dtype, fresh, 2, size), starts,
                                     past + fresh + g.size(3))};
          }};
}

}  // namespace

void add_kv_cache_cases(Cases& cases) {
  constexpr auto kMasked = Attention::ZeroRows::masked;
  const Attention causal{.scale = 0.125, .band = kCausal};
  for (const DType dtype : {f32, f16}) {
    cases.push_back(appending_case("causal", dtype, {8, 2, 64, 64}, causal));
    cases.push_back(appending_case(
        "window_cap_and_sinks", dtype, {3, 1, 80, 24},
        {.scale = 0.2, .softcap = 3, .has_sinks = true, .band = {{.before = 40, .after = 0}}}));
    cases.push_back(
        reading_case("both_sides", dtype,
                     {.scale = 0.2, .band = {{.before = 9, .after = 70}}, .zero_rows = kMasked}));
    cases.push_back(
        reading_case("and_mask", dtype,
                     {.scale = 0.2, .has_bias = true, .band = kCausal, .zero_rows = kMasked}));
  }
  cases.push_back(appending_case("many_queries", bf16, {12, 1, 128, 128},
                                 {.scale = 0.7, .query_scale = 0.125, .band = kCausal}));
  cases.push_back(appending_case("widest_heads", f16, {2, 2, 256, 256},
                                 {.scale = 0.06, .has_bias = true, .band = kCausal}));
  cases.push_back(appending_case("odd_heads", f16, {2, 1, 13, 7}, causal));
  cases.push_back(rotating_case("after_rope", /*interleaved=*/false, causal));
  cases.push_back(rotating_case("after_interleaved_rope", /*interleaved=*/true, causal));
  cases.push_back(append_case(i8, 32));
  cases.push_back(append_case(f64, 3));
}

}  // namespace headrace::test
