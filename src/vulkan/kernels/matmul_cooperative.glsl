// A tiled matmul of float16 on cooperative matrices. Its subgroups lie ROW_SUBGROUPS by
// COLUMN_SUBGROUPS over the tile, and K_SUBGROUPS of them share each step's K.
#include "fragments.glsl"
#include "matmul_tiles.glsl"

#define ROW_SUBGROUPS (TILE_ROWS / OWN_ROWS)
#define COLUMN_SUBGROUPS (TILE_COLUMNS / OWN_COLUMNS)
#define OWN_K (TILE_K / K_SUBGROUPS)

// The sums leave through `tiles`, one row of each subgroup's fragments at a time.
#define SUMS_PITCH (TILE_COLUMNS / 4 + 1)
#define STAGED_ROWS (ROW_SUBGROUPS * M)

int b_slot(int line) { return line; }

void write_staged_rows(int fragment_row) {
  for (int i = thread() * WIDTH; i < STAGED_ROWS * TILE_COLUMNS; i += THREADS * WIDTH) {
    const int row = i / TILE_COLUMNS, column = i % TILE_COLUMNS;
    f32 sums[WIDTH];
    EACH(lane, WIDTH) sums[lane] = 0.0;
    EACH(part, K_SUBGROUPS) EACH(lane, WIDTH) {
      const uvec4 words = tiles[(part * STAGED_ROWS + row) * SUMS_PITCH + column / 4 + lane / 4];
      sums[lane] += f32_in(words, WIDTH >= 4 ? lane % 4 : column % 4 + lane);
    }
    write_sums(tile_batch, tile_row + row / M * OWN_ROWS + fragment_row * M + row % M,
               tile_column + column, sums);
  }
}

void cooperative_matmul() {
  const int column = subgroup() % COLUMN_SUBGROUPS * OWN_COLUMNS;
  const int row_subgroup = subgroup() / COLUMN_SUBGROUPS % ROW_SUBGROUPS;
  const int part = subgroup() / (COLUMN_SUBGROUPS * ROW_SUBGROUPS);
  SumFragment sums[OWN_ROWS / M][OWN_COLUMNS / N];
  EACH(r, OWN_ROWS / M) EACH(c, OWN_COLUMNS / N) sums[r][c] = SumFragment(0.0);
  find_tile();
  load_ahead(Index(0));
  for (Index k = 0; k < SIZE_K; k += TILE_K) {
    advance_to(k);
    EACH(step, OWN_K / K) {
      const int chunk = (part * OWN_K + step * K) / CHUNK;
      RightFragment b[OWN_COLUMNS / N];
      EACH(c, OWN_COLUMNS / N)
      coopMatLoad(b[c], tiles, B_START + (column + c * N) * PITCH + chunk, PITCH, BY_COLUMN);
      EACH(r, OWN_ROWS / M) {
        LeftFragment a;
        coopMatLoad(a, tiles, (row_subgroup * OWN_ROWS + r * M) * PITCH + chunk, PITCH, BY_ROW);
        EACH(c, OWN_COLUMNS / N) sums[r][c] = coopMatMulAdd(a, b[c], sums[r][c]);
      }
    }
  }
  const int first_staged = (part * STAGED_ROWS + row_subgroup * M) * SUMS_PITCH + column / 4;
  [[dont_unroll]] for (int fragment_row = 0; fragment_row < OWN_ROWS / M; ++fragment_row) {
    barrier();
    EACH(r, OWN_ROWS / M) {
      if (r != fragment_row) continue;
      EACH(c, OWN_COLUMNS / N)
      coopMatStore(sums[r][c], tiles, first_staged + c * N / 4, SUMS_PITCH, BY_ROW);
    }
    barrier();
    write_staged_rows(fragment_row);
  }
}
