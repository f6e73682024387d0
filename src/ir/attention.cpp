#include "ir/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/fail.h"
#include "ir/build.h"
#include "ir/simplify.h"

namespace headrace::ir {

Key key_of_attention(const Attention& attention) {
  const auto& causal = attention.causal;
  const auto& band = attention.band;
  return key_of(attention.scale, attention.query_scale, attention.softcap, attention.has_bias,
                attention.has_fill, attention.has_sinks,
                causal ? key_of(causal->offset, causal->fill, causal->adds) : Key{},
                band ? key_of(band->before.value_or(-1), band->after.value_or(-1)) : Key{},
                attention.zero_rows, attention.longest_sequence.value_or(-1));
}

bool is_attention_head_size(const Dim& size) {
  constexpr int64_t kWidestHead = 256;
  return size.is_constant() && size.sample() >= 1 && size.sample() <= kWidestHead;
}

Value append(const Value& past, const Value& fresh, const Value& starts, const Dim& length) {
  if (past.dtype() != fresh.dtype()) {
    fail(ErrorKind::invalid_model, "the cache is {}, but its new rows are {}", past.dtype(),
         fresh.dtype());
  }
  expect(past.rank() == 4 && fresh.rank() == 4 && starts.rank() == 1, "a cache by head");
  return apply(Append{}, {past, fresh, starts}, fresh.dtype(),
               {fresh.dim(0), fresh.dim(1), length, fresh.dim(3).specialize()});
}

Value wholly_masked_rows(const Value& bias) {
  const Value& rows = unbroadcast(bias);
  Shape column = rows.shape();
  column.back() = 1;
  const Value highest =
      apply(Reduce{.op = ReduceOp::maximum, .axis = rows.rank() - 1}, {rows}, rows.dtype(), column);
  return map(MapOp::equal,
             {highest, scalar(-std::numeric_limits<double>::infinity(), rows.dtype())});
}

double skipping_limit(const Attention& attention, int64_t head_size) {
  if (!attention.causal) return 0;
  // A soft cap only narrows the scores, so it needs no limit of its own.
  // A hidden score may be this high and a visible one this low, and half the gap is still left.
  const double largest_score = std::min(-attention.causal->fill, 1e38) / 4;
  const double scale = std::abs(attention.scale) * attention.query_scale;
  return std::min(largest_score / scale, 1e38) / static_cast<double>(head_size);
}

}  // namespace headrace::ir
