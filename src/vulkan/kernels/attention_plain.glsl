// Attention on the ordinary units. For each tile, a thread scores one key for all the rows; a team
// weighs one row; and a thread sums one chunk of every KEY_LANES-th value, for all the rows.
#include "attention_rows.glsl"
#include "teams.glsl"

#define KEY_LANES (THREADS / COLUMN_THREADS)
#define HEAD_CHUNKS CEIL_DIV(HEAD_SIZE, CHUNK)
#define LINE_SIZE (CEIL_DIV(HEAD_SIZE > VALUE_SIZE ? HEAD_SIZE : VALUE_SIZE, CHUNK) * CHUNK)

shared f32 lines[TILE_ROWS][LINE_SIZE];  // The queries, and in the end the sums.
shared f32 weights[TILE_ROWS][TILE_KEYS];
shared f32 decays[TILE_ROWS];

TEAM_REDUCTION(maximum_of_team, f32, max)
TEAM_REDUCTION(sum_of_team, f32, op_add)

void load_queries() {
  for (int i = thread(); i < TILE_ROWS * HEAD_CHUNKS; i += THREADS) {
    const int row = i / HEAD_CHUNKS, column = i % HEAD_CHUNKS * CHUNK;
    const uvec4 chunk = query_chunk(query_address(row_of(row)), column);
    EACH(lane, CHUNK) lines[row][column + lane] = element_in(chunk, lane) * QUERY_SCALE;
  }
}

void score_key(Index key) {
  const Address line = key_address(min(key, task.end_key - 1));
  f32 products[TILE_ROWS];
  EACH(r, TILE_ROWS) products[r] = 0.0;
  for (int column = 0; column < HEAD_SIZE; column += CHUNK) {
    const uvec4 chunk = key_chunk(line, column);
    EACH(lane, CHUNK) {
      const f32 x = element_in(chunk, lane);
      EACH(r, TILE_ROWS) products[r] += lines[r][column + lane] * x;
    }
  }
  EACH(r, TILE_ROWS) weights[r][thread()] = products[r];
}

void weigh_row(Row row, Index first_key, inout Softmax softmax) {
  const int r = team_in_block();
  f32 highest = -INFINITY;
  for (int i = member(); i < TILE_KEYS; i += TEAM) {
    weights[r][i] = logit_of(row, first_key + i, weights[r][i], softmax.is_open);
    highest = max(highest, weights[r][i]);
  }
  const f32 decay = raise_maximum(softmax, maximum_of_team(highest));
  if (member() == 0) decays[r] = decay;
  for (int i = member(); i < TILE_KEYS; i += TEAM) {
    weights[r][i] = weight_of(softmax, weights[r][i]);
    softmax.total += weights[r][i];
  }
}

void plain_attention() {
  if (!find_task(Index(SPLITS))) return;
  const Row row = row_of(team_in_block());
  const int column = thread() % COLUMN_THREADS * CHUNK, key_lane = thread() / COLUMN_THREADS;
  Softmax softmax = NO_KEYS;
  f32 sums[TILE_ROWS][CHUNK];
  EACH(r, TILE_ROWS)
    EACH(lane, CHUNK) sums[r][lane] = 0.0;
  load_queries();
  for (Index first_key = task.first_key; first_key < task.end_key; first_key += TILE_KEYS) {
    barrier();
    score_key(first_key + thread());
    barrier();
    weigh_row(row, first_key, softmax);
    barrier();
    EACH(r, TILE_ROWS)
      EACH(lane, CHUNK) sums[r][lane] *= decays[r];
    for (int i = key_lane; i < min(task.end_key - first_key, TILE_KEYS); i += KEY_LANES) {
      const uvec4 chunk = value_chunk(value_address(first_key + i), column);
      EACH(lane, CHUNK) {
        const f32 x = element_in(chunk, lane);
        EACH(r, TILE_ROWS) sums[r][lane] += weights[r][i] * x;
      }
    }
  }
  softmax.total = sum_of_team(softmax.total);
  softmax.is_open = sum_of_team(f32(softmax.is_open)) > 0.0;
  [[dont_unroll]] for (int turn = 0; turn < KEY_LANES; ++turn) {
    barrier();
    if (turn != key_lane || column >= VALUE_SIZE) continue;
    EACH(r, TILE_ROWS)
      EACH(lane, CHUNK)
        lines[r][column + lane] = sums[r][lane] + (turn == 0 ? 0.0 : lines[r][column + lane]);
  }
  barrier();
  for (int first = member() * WIDTH; first < VALUE_SIZE; first += TEAM * WIDTH) {
    f32 vector[WIDTH];
    EACH(i, WIDTH) vector[i] = lines[team_in_block()][first + i];
    write_sums(row, first, softmax, vector);
  }
}
