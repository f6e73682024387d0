// A workgroup's TILE_ROWS by TILE_COLUMNS results, and its passage along K. Vulkan cannot copy to
// shared memory in the background, so the chunks of the next STAGES steps wait in registers.
#include "matmul_operands.glsl"

#define TILE_K (TILE_CHUNKS * CHUNK)
#define PITCH (TILE_CHUNKS + 1)  // An odd one spreads the lines over the banks.
#define B_START (TILE_ROWS * PITCH)
#define LINES_AT_ONCE (THREADS / TILE_CHUNKS)
#define A_LOADS CEIL_DIV(TILE_ROWS, LINES_AT_ONCE)
#define B_LOADS CEIL_DIV(TILE_COLUMNS, LINES_AT_ONCE)

shared uvec4 tiles[SHARED_CHUNKS];

Index tile_batch, tile_row, tile_column;
ALine a_lines[A_LOADS];
BLine b_lines[B_LOADS];
uvec4 a_ahead[STAGES][A_LOADS];
BRun b_ahead[STAGES][B_LOADS];

// Adjacent threads read what is adjacent in memory: the lines of a transposed operand, else K.
int own_line(int is_transposed, int load) {
  return load * LINES_AT_ONCE +
         (is_transposed == 1 ? thread() % LINES_AT_ONCE : thread() / TILE_CHUNKS);
}
int own_chunk(int is_transposed) {
  return is_transposed == 1 ? thread() / LINES_AT_ONCE : thread() % TILE_CHUNKS;
}

/// Workgroups that run together take a band of rows, so that both operands stay in cache.
void find_tile() {
  const Index kBand = 8;
  const Index row_tiles = CEIL_DIV(ROWS, TILE_ROWS), column_tiles = CEIL_DIV(COLUMNS, TILE_COLUMNS);
  tile_batch = block();
  Index band = peel(tile_batch, row_tiles * column_tiles);
  Index column = peel(band, kBand * column_tiles);
  tile_row = (band * kBand + peel(column, min(kBand, row_tiles - band * kBand))) * TILE_ROWS;
  tile_column = column * TILE_COLUMNS;
  EACH(i, A_LOADS)
    a_lines[i] = a_line(tile_batch, min(tile_row + own_line(A_TRANSPOSED, i), ROWS - 1));
  EACH(i, B_LOADS)
    b_lines[i] = b_line(tile_batch, min(tile_column + own_line(B_TRANSPOSED, i), COLUMNS - 1));
}

void load_ahead(Index k, int stage) {
  EACH(i, A_LOADS) a_ahead[stage][i] = a_chunk(a_lines[i], k + own_chunk(A_TRANSPOSED) * CHUNK);
  EACH(i, B_LOADS) b_ahead[stage][i] = b_run(b_lines[i], k + own_chunk(B_TRANSPOSED) * CHUNK);
}

/// Where a line of B lies among those of the tile.
int b_slot(int line);

/// Multiplies what is in `tiles`.
void multiply_step();

/// Puts the chunks from `k` in `tiles`, and starts to load others in their place.
void advance_to(Index k, int stage) {
  barrier();
  EACH(i, A_LOADS) {
    const int line = own_line(A_TRANSPOSED, i);
    if (line < TILE_ROWS) tiles[line * PITCH + own_chunk(A_TRANSPOSED)] = a_ahead[stage][i];
  }
  EACH(i, B_LOADS) {
    const int line = own_line(B_TRANSPOSED, i), chunk = own_chunk(B_TRANSPOSED);
    if (line < TILE_COLUMNS)
      tiles[B_START + b_slot(line) * PITCH + chunk] = b_chunk(b_ahead[stage][i], k + chunk * CHUNK);
  }
  barrier();
  load_ahead(k + STAGES * TILE_K, stage);
}

void multiply_tile() {
  find_tile();
  EACH(stage, STAGES) load_ahead(Index(stage * TILE_K), stage);
  [[dont_unroll]] for (Index k = 0; k < SIZE_K; k += STAGES * TILE_K) {
    EACH(stage, STAGES) {
      if (SIZE_K % (STAGES * TILE_K) != 0 && k + stage * TILE_K >= SIZE_K) continue;
      advance_to(k + stage * TILE_K, stage);
      multiply_step();
    }
  }
}
