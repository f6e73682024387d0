#include "runtime/padding.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/fail.h"
#include "base/memory.h"
#include "ir/build.h"

namespace headrace::runtime {
namespace {

// The tables are `tokens [2, count]`, `rows [batch, length]` and `starts [batch + 1]`.
constexpr std::array kTableRanks{2, 2, 1};

std::array<int64_t, 5> table_sizes(int64_t batch, int64_t length, int64_t count) {
  return {2, count, batch, length, batch + 1};
}

}  // namespace

PaddingMask::PaddingMask(const lower::Lowering& model, const std::string& name)
    : reader_(text("the padding mask '{}'", name)) {
  const auto& inputs = model.graph().inputs;
  const auto found = std::ranges::find_if(inputs, [&](const onnx::Declaration& input) {
    return input.info.name == name && !input.info.optional && !model.has_default(input);
  });
  if (found == inputs.end()) {
    fail(ErrorKind::invalid_argument, "padding_mask is '{}', but the model requires no such input",
         name);
  }
  const TensorInfo& info = found->info;
  if (!is_integer(info.dtype) && !is_float(info.dtype) && info.dtype != DType::boolean)
    fail(ErrorKind::invalid_argument, "{} is {}, but must hold numbers", reader_, info.dtype);
  if (info.shape && info.shape->size() != 2) {
    fail(ErrorKind::invalid_argument, "{} has {} axes, but must be [batch, length]", reader_,
         info.shape->size());
  }
  index_ = static_cast<int>(found - inputs.begin());
}

int PaddingMask::slot(const CallShapes& shapes) const {
  if (shapes.ranks[index_] != 2) {
    fail(ErrorKind::invalid_argument, "{} has {} axes, but must be [batch, length]", reader_,
         shapes.ranks[index_]);
  }
  const auto before = std::span(shapes.ranks).first(index_);
  return index_ - static_cast<int>(std::ranges::count(before, lower::Lowering::kDefault));
}

void PaddingMask::add_tables(const Tensor& mask, std::vector<Tensor>& inputs,
                             std::vector<int64_t>& symbols) {
  const int64_t batch = mask.shape()[0], length = mask.shape()[1];
  const Tensor flags = cloned(converted(mask, DType::boolean));
  const auto is_real = flags.elements<uint8_t>();
  // A sequence's first row stands in for its padded tokens, so each needs one. No sequence then
  // sees another's values.
  for (int64_t first = 0; first < batch * length; first += length) {
    if (std::ranges::count(is_real.subspan(first, length), 0) == length) is_real[first] = 1;
  }
  const int64_t count = std::ssize(is_real) - std::ranges::count(is_real, 0);

  const std::array tables{Tensor(DType::i64, {2, count}), Tensor(DType::i64, {batch, length}),
                          Tensor(DType::i64, {batch + 1})};
  const auto tokens = tables[0].elements<int64_t>();
  const auto rows = tables[1].elements<int64_t>();
  const auto starts = tables[2].elements<int64_t>();
  int64_t row = 0;
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    starts[sequence] = row;
    for (int64_t position = 0; position < length; ++position) {
      const int64_t place = sequence * length + position;
      rows[place] = is_real[place] != 0 ? row : starts[sequence];
      if (is_real[place] == 0) continue;
      tokens[row] = sequence;
      tokens[count + row++] = position;
    }
  }
  starts[batch] = row;
  inputs.insert(inputs.end(), tables.begin(), tables.end());
  std::ranges::copy(table_sizes(batch, length, count), std::back_inserter(symbols));
}

std::vector<int64_t> PaddingMask::symbols_without_padding(const CallShapes& shapes) const {
  size_t first = 0;
  for (const int rank : std::span(shapes.ranks).first(index_)) first += std::max(rank, 0);
  std::vector<int64_t> symbols = shapes.symbols;
  const int64_t batch = symbols[first];
  const int64_t length = symbols[first + 1];
  std::ranges::copy(table_sizes(batch, length, count_elements(std::array{batch, length})),
                    std::back_inserter(symbols));
  return symbols;
}

lower::Frontier with_padding_tables(lower::Frontier entry) {
  for (const int rank : kTableRanks) {
    entry.arrivals.push_back({DType::i64, rank});
    entry.symbol_bounds.insert(entry.symbol_bounds.end(), rank, kSizeBounds);
  }
  return entry;
}

passes::Padding padding_of(const lower::Frontier& entry, const Symbols& symbols, int mask_slot) {
  const auto sizes = symbols.values().first(entry.symbol_bounds.size()).last(5);
  const int first = static_cast<int>(entry.arrivals.size() - kTableRanks.size());
  return {.mask = mask_slot,
          .tokens = ir::input(first, DType::i64, {2, sizes[1]}),
          .rows = ir::input(first + 1, DType::i64, {sizes[2], sizes[3]}),
          .starts = ir::input(first + 2, DType::i64, {sizes[4]})};
}

}  // namespace headrace::runtime
