#include <cmath>
#include <limits>

#include "backend/cases.h"
#include "ir/simplify.h"

namespace headrace::test {
namespace {

using ir::Value;
using Cell = ir::Recurrent::Cell;
using Kind = ir::Activation::Kind;
using enum DType;

struct Network {
  Cell cell;
  int64_t size;
  int64_t directions = 1;
  bool backward = false;
  bool has_lengths = false;
  bool constant = true;
  float clip = std::numeric_limits<float>::infinity();
  std::array<ir::Activation, 3> activations{{{Kind::sigmoid}, {Kind::tanh}, {Kind::tanh}}};
};

void add_network(Cases& cases, const std::string& name, DType dtype, const Network& n) {
  cases.push_back(
      {named(name, dtype),
       Rounding::summed,
       {{7, 3}, {1, 1}, {0, 2}, {4, 21}, {3, 0}},
       [=](Graph& g) {
         const ir::Recurrent cell{n.cell, n.activations, n.clip, n.backward};
         const Dim steps = g.size(0), batch = g.size(1);
         const Sizes shape{n.directions, cell.gates() * n.size, n.size};
         const Fill small = Fill::normal(0.7 / std::sqrt(n.size));
         Values inputs{
             g.input(dtype, {steps, batch, n.directions, cell.gates() * n.size}),
             n.constant ? g.weight(dtype, shape, small) : g.input(dtype, to_dims(shape), small),
             g.weight(dtype, {n.directions, cell.is_lstm() ? 3 : 1, n.size}, Fill::normal(0.3)),
             g.input(dtype, {cell.states(), n.directions, batch, n.size}, Fill::normal(0.5))};
         if (n.has_lengths) inputs.push_back(g.input(i64, {batch}, Fill::index(0, steps + 1)));
         return Values{
             ir::apply(cell, inputs, dtype, {steps + cell.states(), n.directions, batch, n.size})};
       }});
}

void add_linear_attention(Cases& cases, const char* name, int64_t head_size, bool corrects) {
  cases.push_back(
      {name, Rounding::summed, {{2, 6}, {1, 1}, {3, 0}}, [=](Graph& g) {
         const Dim batch = g.size(0), tokens = g.size(1);
         const Fill unit = Fill::normal(1 / std::sqrt(head_size));
         Values inputs{g.input(f32, {batch, 3, tokens, 2, head_size}, unit),
                       g.input(f32, {batch, 3, tokens, head_size}, unit),
                       g.input(f32, {batch, 3, tokens, head_size}, Fill::normal(0.1, 0.8)),
                       g.input(f32, {batch, 3, tokens, 9}), g.input(f32, {batch, 3, head_size, 9})};
         if (corrects) inputs.push_back(g.input(f32, {batch, 3, tokens}));
         const Dim rows = tokens * (corrects ? 2 + head_size : 2) + head_size;
         return Values{ir::apply(ir::LinearAttention{corrects}, inputs, f32, {batch, 3, rows, 9})};
       }});
}

}  // namespace

void add_recurrent_cases(Cases& cases) {
  for (const DType dtype : {f32, f16, f64}) {
    add_network(cases, "lstm", dtype, {Cell::lstm, 70, 2, false, true});
  }
  add_network(cases, "wide_lstm", f32, {Cell::lstm, 345});
  add_network(cases, "lstm_of_vectors", f16, {Cell::lstm, 132});
  add_network(cases, "gru_of_vectors", f32, {Cell::gru, 256, 2});
  add_network(cases, "gru", f32, {Cell::gru, 41, 2, false, true});
  add_network(cases, "gru_reset_after", f32, {Cell::gru_reset_after, 16, 1, true, false, false});
  add_network(
      cases, "coupled_lstm_with_clip", f32,
      {.cell = Cell::lstm_coupled,
       .size = 5,
       .clip = 0.8F,
       .activations = {
           {{Kind::hard_sigmoid, 0.2F, 0.5F}, {Kind::scaled_tanh, 1.5F, 0.7F}, {Kind::softsign}}}});
  add_network(cases, "rnn", f32,
              {.cell = Cell::plain, .size = 33, .activations = {{{Kind::elu, 0.5F}}}});
  add_linear_attention(cases, "linear_attention", 8, false);
  add_linear_attention(cases, "delta_rule_with_states", 40, true);
}

}  // namespace headrace::test
