// Flash attention of float16 on cooperative matrices. A subgroup has M rows, and LANES of its lanes
// share the softmax of each. Keys and values take turns in one tile, each loading ahead into
// registers while the other is multiplied.
#include "attention_rows.glsl"
#include "fragments.glsl"

#define LANES (SUBGROUP / M)
#define OWN_KEYS (TILE_KEYS / LANES)
#define HEAD_FRAGMENTS CEIL_DIV(HEAD_SIZE, K)
#define VALUE_FRAGMENTS CEIL_DIV(VALUE_SIZE, N)
#define PITCH (LINE_CHUNKS + 1)
#define LOADS CEIL_DIV(TILE_KEYS* LINE_CHUNKS, THREADS)

// A staged row has float32 scores; then in their place float16 weights, and N copies of the decay.
#define STAGE_PITCH (TILE_KEYS / 4 + 1)
#define DECAYS (TILE_KEYS / CHUNK)

shared uvec4 tile[TILE_KEYS * PITCH];
shared uvec4 stage[TILE_ROWS * STAGE_PITCH];

uvec4 ahead[LOADS];

int row_in_tile() { return subgroup() * M + int(gl_SubgroupInvocationID) % M; }
int part_of_row() { return int(gl_SubgroupInvocationID) / M; }
int stage_of_subgroup() { return subgroup() * M * STAGE_PITCH; }

#define COMBINE_IN_ROW(x, combine)                          \
  [[unroll]] for (int mask = M; mask < SUBGROUP; mask *= 2) \
  x = combine(x, subgroupShuffleXor(x, mask))

/// Sets `ahead` to `chunk`, which may name its `line` of the tile and its `column`.
#define LOAD_AHEAD(exists, chunk)                                      \
  EACH(i, LOADS) {                                                     \
    const int line = (i * THREADS + thread()) / LINE_CHUNKS;           \
    const int column = (i * THREADS + thread()) % LINE_CHUNKS * CHUNK; \
    ahead[i] = uvec4(0);                                               \
    if (line < TILE_KEYS && (exists)) ahead[i] = chunk;                \
  }

void load_keys_ahead(Index first) {
  LOAD_AHEAD(first + line < task.end_key, key_chunk(key_address(first + line), column))
}

void fill_tile() {
  barrier();
  EACH(i, LOADS) {
    const int at = i * THREADS + thread();
    if (at < TILE_KEYS * LINE_CHUNKS) tile[at / LINE_CHUNKS * PITCH + at % LINE_CHUNKS] = ahead[i];
  }
  barrier();
}

void weigh_row(Row row, Index first_key, inout Softmax softmax) {
  const int staged = row_in_tile() * STAGE_PITCH, first = part_of_row() * OWN_KEYS;
  f32 weights[OWN_KEYS], highest = -INFINITY;
  EACH(i, OWN_KEYS) weights[i] = f32_in(stage[staged + first / 4 + i / 4], i % 4);
  first_key += first;
  if (sees(row, first_key, OWN_KEYS)) {
    EACH(i, OWN_KEYS) weights[i] = logit_of_seen(row, first_key + i, weights[i], softmax.is_open);
  } else {
    EACH(i, OWN_KEYS) weights[i] = logit_of(row, first_key + i, weights[i], softmax.is_open);
  }
  EACH(i, OWN_KEYS) highest = max(highest, weights[i]);
  COMBINE_IN_ROW(highest, max);
  const f32 decay = raise_maximum(softmax, highest);
  EACH(i, OWN_KEYS) {
    weights[i] = weight_of(softmax, weights[i]);
    softmax.total += weights[i];
  }
  subgroupBarrier();
  EACH(chunk, OWN_KEYS / CHUNK) {
    uvec4 words;
    EACH(w, 4)
      words[w] = f16_words(weights[chunk * CHUNK + 2 * w], weights[chunk * CHUNK + 2 * w + 1]);
    stage[staged + first / CHUNK + chunk] = words;
  }
  for (int i = part_of_row(); i < N / 4; i += LANES)
    stage[staged + DECAYS + i] = uvec4(floatBitsToUint(decay));
}

void cooperative_attention() {
  if (!find_task(Index(SPLITS))) return;
  const Row row = row_of(row_in_tile());
  LeftFragment queries[HEAD_FRAGMENTS];
  EACH(turn, CEIL_DIV(TILE_ROWS, TILE_KEYS)) {
    LOAD_AHEAD(line < TILE_ROWS,
               query_chunk(query_address(row_of(turn * TILE_KEYS + line)), column))
    fill_tile();
    if (subgroup() * M / TILE_KEYS != turn) continue;
    EACH(k, HEAD_FRAGMENTS)
      coopMatLoad(queries[k], tile, subgroup() * M % TILE_KEYS * PITCH + k * K / CHUNK, PITCH,
                  BY_ROW);
  }
  Softmax softmax = NO_KEYS;
  SumFragment sums[VALUE_FRAGMENTS];
  EACH(c, VALUE_FRAGMENTS) sums[c] = SumFragment(0.0);

  load_keys_ahead(task.first_key);
  for (Index first = task.first_key; first < task.end_key; first += TILE_KEYS) {
    fill_tile();
    LOAD_AHEAD(first + line < task.end_key, value_chunk(value_address(first + line), column))
    EACH(c, TILE_KEYS / N) {
      SumFragment scores = SumFragment(0.0);
      EACH(k, HEAD_FRAGMENTS) {
        RightFragment keys;
        coopMatLoad(keys, tile, c * N * PITCH + k * K / CHUNK, PITCH, BY_COLUMN);
        scores = coopMatMulAdd(queries[k], keys, scores);
      }
      coopMatStore(scores, stage, stage_of_subgroup() + c * N / 4, STAGE_PITCH, BY_ROW);
    }
    subgroupBarrier();
    weigh_row(row, first, softmax);
    fill_tile();
    load_keys_ahead(first + TILE_KEYS);
    SumFragment decays;
    coopMatLoad(decays, stage, stage_of_subgroup() + DECAYS, STAGE_PITCH, BY_ROW);
    EACH(c, VALUE_FRAGMENTS) sums[c] *= decays;
    EACH(k, TILE_KEYS / K) {
      LeftFragment weights;
      coopMatLoad(weights, stage, stage_of_subgroup() + k * K / CHUNK, STAGE_PITCH, BY_ROW);
      EACH(c, VALUE_FRAGMENTS) {
        RightFragment values;
        coopMatLoad(values, tile, k * K * PITCH + c * N / CHUNK, PITCH, BY_ROW);
        sums[c] = coopMatMulAdd(weights, values, sums[c]);
      }
    }
  }

  u32 is_open = u32(softmax.is_open);
  COMBINE_IN_ROW(is_open, op_bit_or);
  COMBINE_IN_ROW(softmax.total, op_add);
  softmax.is_open = is_open != 0U;
  [[dont_unroll]] for (int first = 0; first < VALUE_SIZE; first += TILE_KEYS) {
    subgroupBarrier();
    EACH(c, VALUE_FRAGMENTS) {
      if (c * N / TILE_KEYS * TILE_KEYS == first)
        coopMatStore(sums[c], stage, stage_of_subgroup() + c * N % TILE_KEYS / 4, STAGE_PITCH,
                     BY_ROW);
    }
    subgroupBarrier();
    for (int column = part_of_row() * WIDTH; column < TILE_KEYS; column += LANES * WIDTH) {
      f32 vector[WIDTH];
      EACH(i, WIDTH) {
        vector[i] = f32_in(stage[row_in_tile() * STAGE_PITCH + column / 4 + i / 4],
                           WIDTH >= 4 ? i % 4 : column % 4 + i);
      }
      write_sums(row, first + column, softmax, vector);
    }
  }
}
