// What the attention kernels share. A row is one query of one head. A workgroup takes TILE_ROWS
// rows that read the same key head, so that GQA reads it once, and one of the SPLITS of their keys.
#include "chunks.glsl"

CHUNK_READER(query_chunk, QUERY_PIECE, load_query_piece, HEAD_SIZE, 1)
CHUNK_READER(key_chunk, KEY_PIECE, load_key_piece, HEAD_SIZE, 1)
CHUNK_READER(value_chunk, VALUE_PIECE, load_value_piece, VALUE_SIZE, 1)

/// The workgroup's.
struct Task {
  Index batch, key_head, split;
  Index first_row, rows;  ///< The latter are those of the whole sequence.
  Index first_query;      ///< Of the sequence, and likewise of its keys.
  Index keys;
  Index position;  ///< Of that query among the keys, for a band.
  Index first_key, end_key;
} task;

struct Row {
  bool exists;
  Index head, query;
  Index first_key, end_key;
};

/// One that does not exist is a copy of the last.
Row row_of(int in_tile) {
  Index query = min(task.first_row + in_tile, task.rows - 1);
  const Index head = task.key_head * GROUP + peel(query, GROUP);
  Row row = Row(task.first_row + in_tile < task.rows, head, task.first_query + query,
                task.first_query, task.first_query + task.keys);
  if (KEYS_BEFORE >= 0) row.first_key = Index(max(i64(task.position + query) - KEYS_BEFORE, 0L));
  if (KEYS_AFTER >= 0)
    row.end_key = Index(min(i64(task.position + query) + KEYS_AFTER + 1, i64(task.keys)));
  return row;
}

/// False if there is nothing to do.
bool find_task(Index splits) {
  Index sequence = block();
  task.split = peel(sequence, splits);
  task.first_row = peel(sequence, CEIL_DIV(LONGEST * GROUP, TILE_ROWS)) * TILE_ROWS;
  task.key_head = peel(sequence, KEY_HEADS);
  task.batch = sequence;
  task.first_query = task.position = 0;
  task.rows = QUERIES * GROUP;
  task.keys = KEYS;
#if PACKED
  task.batch = 0;
  task.first_query = Index(read_start(sequence));
  task.keys = Index(read_start(sequence + 1)) - task.first_query;
  task.rows = task.keys * GROUP;
#elif BAND
  task.position = Index(read_start(sequence));
  task.keys = Index(read_length(sequence));
#endif
  if (task.first_row >= task.rows) return false;
  const Index first = row_of(0).first_key, end = max(row_of(TILE_ROWS - 1).end_key, first);
  const Index share = CEIL_DIV(end - first, splits * TILE_KEYS) * TILE_KEYS;
  task.first_key = first + task.split * share;
  task.end_key = min(task.first_key + share, end);
  return true;
}

Address query_address(Row row) {
  return advanced(QUERY_DATA, query_line(task.batch, row.head, row.query), ELEMENT_BYTES);
}
Address key_address(Index key) {
  return advanced(KEY_DATA, key_line(task.batch, task.key_head, key), ELEMENT_BYTES);
}
Address value_address(Index key) {
  return advanced(VALUE_DATA, value_line(task.batch, task.key_head, key), ELEMENT_BYTES);
}

/// Of a key that the row sees. Sets `is_open` unless it is masked, as `ZeroRows::masked` means it.
f32 logit_of_seen(Row row, Index key, f32 product, inout bool is_open) {
  precise f32 logit = product * SCALE;
#if SOFT_CAPS
  logit = SOFTCAP * op_tanh(logit / SOFTCAP);
#endif
#if HAS_BIAS
  const f32 bias = read_bias(bias_line(task.batch, row.head, row.query) + key * BIAS_KEY_STRIDE);
  logit += bias;
  is_open = is_open || bias != -INFINITY;
#else
  is_open = true;
#endif
#if CAUSAL
  if (key > row.query + CAUSAL_OFFSET)
    logit = ADDS_CAUSAL_FILL == 1 ? logit + CAUSAL_FILL : CAUSAL_FILL;
#endif
#if HAS_FILL
  const f32 fill = read_fill(fill_line(task.batch, row.head, row.query) + key * FILL_KEY_STRIDE);
  if (!isnan(fill)) logit = fill;
#endif
  return logit;
}

/// Whether the row sees all the `count` keys from `first` on.
bool sees(Row row, Index first, int count) {
  return first >= row.first_key && first + count <= min(row.end_key, task.end_key);
}

f32 logit_of(Row row, Index key, f32 product, inout bool is_open) {
  bool opens = false;
  const f32 logit = logit_of_seen(row, min(key, task.end_key - 1), product, opens);
  is_open = is_open || (opens && sees(row, key, 1));
  return sees(row, key, 1) ? logit : -INFINITY;
}

// ---- The online softmax. Whether or not a NaN becomes the maximum, it reaches the total.

struct Softmax {
  f32 maximum, total;
  bool is_open;
};

#define NO_KEYS Softmax(-INFINITY, 0.0, false)

/// What is subtracted from the logits. It is finite while no key is visible.
f32 base_of(Softmax softmax) { return softmax.maximum == -INFINITY ? 0.0 : softmax.maximum; }

/// Returns the factor that the sums so far must be scaled by.
f32 raise_maximum(inout Softmax softmax, f32 logit) {
  const f32 before = softmax.maximum;
  softmax.maximum = max(before, logit);
  const f32 decay = fast_exp(before - base_of(softmax));
  softmax.total *= decay;
  return decay;
}

// Values are summed before the division, so the weights together must stay under 1, unless the
// values are float16. A power of two changes no rounding.
f32 weight_of(Softmax softmax, f32 logit) {
  const f32 unit = CAN_OVERFLOW == 1 ? ldexp(1.0, -1 - findMSB(u32(task.keys))) : 1.0;
  precise f32 below = logit - base_of(softmax);
  return fast_exp(below) * unit;
}

// ---- Results

Index row_number(Row row) {
  return (task.batch * QUERIES + row.query) * (KEY_HEADS * GROUP) + row.head;
}

/// Zero times the values, which is NaN in a column that has one that is not finite.
f32 weightless_sum(Row row, int column) {
  f32 sum = 0.0;
  for (Index key = row.first_key; key < row.end_key; ++key) {
    if (!is_finite(read_value(value_line(task.batch, task.key_head, key) + column))) sum = NAN;
  }
  return sum;
}

void finish(Row row, int column, Softmax softmax, f32 sums[WIDTH]) {
  f32 factor = 1.0;
#if HAS_SINKS
  const f32 sink = read_sink(row.head);
  factor = raise_maximum(softmax, sink);
  softmax.total += weight_of(softmax, sink);
#endif
  const bool may_zero = ZEROES_UNDEFINED == 1 || (ZEROES_MASKED == 1 && !softmax.is_open);
  const bool is_empty = row.end_key <= row.first_key;
  if (!is_empty && !(may_zero && softmax.total == 0.0)) factor /= softmax.total;
  EACH(i, WIDTH) sums[i] = is_empty ? 0.0 : sums[i] * factor;
  if (may_zero && isnan(softmax.total))
    EACH(i, WIDTH) sums[i] = weightless_sum(row, column + i);
  write_output(row_number(row) * VALUE_SIZE + column, sums);
}

// A split leaves each row's sums in the workspace, and then the three numbers of its softmax.
Index partial_row(Row row, Index split) {
  return (row_number(row) * SPLITS + split) * (VALUE_SIZE + 4);
}

void write_sums(Row row, int column, Softmax softmax, f32 sums[WIDTH]) {
  if (!row.exists || column >= VALUE_SIZE) return;
#if SPLITS > 1
  const Index start = partial_row(row, task.split);
  write_partial_sums(start + column, sums);
  if (column != 0) return;
  write_partial(start + VALUE_SIZE, softmax.maximum);
  write_partial(start + VALUE_SIZE + 1, softmax.total);
  write_partial(start + VALUE_SIZE + 2, f32(softmax.is_open));
#else
  finish(row, column, softmax, sums);
#endif
}

#if SPLITS > 1
void merge_splits() {
  if (!find_task(Index(1))) return;
  for (int vector = thread(); vector < TILE_ROWS * VALUE_SIZE / WIDTH; vector += THREADS) {
    const Row row = row_of(vector * WIDTH / VALUE_SIZE);
    if (!row.exists) return;
    const int column = vector * WIDTH % VALUE_SIZE;
    Softmax softmax = NO_KEYS;
    EACH(split, SPLITS)
      softmax.maximum = max(softmax.maximum, read_partial(partial_row(row, split) + VALUE_SIZE));
    f32 sums[WIDTH];
    EACH(i, WIDTH) sums[i] = 0.0;
    EACH(split, SPLITS) {
      const Index start = partial_row(row, split);
      const f32 factor = fast_exp(read_partial(start + VALUE_SIZE) - base_of(softmax));
      softmax.total += factor * read_partial(start + VALUE_SIZE + 1);
      if (read_partial(start + VALUE_SIZE + 2) != 0.0) softmax.is_open = true;
      const f32 partial[WIDTH] = read_partial_sums(start + column);
      EACH(i, WIDTH) sums[i] += factor * partial[i];
    }
    finish(row, column, softmax, sums);
  }
}
#endif
