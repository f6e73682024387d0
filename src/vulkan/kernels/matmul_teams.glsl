// GEMV and its kin, for few rows, few columns or tiny matrices: a team shares the K of TEAM_ROWS by
// TEAM_COLUMNS results, and reads its operands straight from memory.
#include "matmul_operands.glsl"
#include "teams.glsl"

#define LANES (TEAM < SUBGROUP ? TEAM : SUBGROUP)

shared Sum partial_sums[THREADS / LANES][TEAM_ROWS * TEAM_COLUMNS];

void matmul_by_teams() {
  Index batch = team();
  const Index first_column = peel(batch, CEIL_DIV(COLUMNS, TEAM_COLUMNS)) * TEAM_COLUMNS;
  const Index first_row = peel(batch, CEIL_DIV(ROWS, TEAM_ROWS)) * TEAM_ROWS;
  const bool exists = batch < BATCHES;
  batch = min(batch, BATCHES - 1);
  ALine a_lines[TEAM_ROWS];
  BLine b_lines[TEAM_COLUMNS];
  EACH(r, TEAM_ROWS) a_lines[r] = a_line(batch, min(first_row + r, ROWS - 1));
  EACH(c, TEAM_COLUMNS) b_lines[c] = b_line(batch, min(first_column + c, COLUMNS - 1));
  Sum sums[TEAM_ROWS][TEAM_COLUMNS];
  EACH(r, TEAM_ROWS)
    EACH(c, TEAM_COLUMNS) sums[r][c] = Sum(0);

  for (Index k = member() * RUN; k < SIZE_K; k += TEAM * RUN) {
    BRun runs[TEAM_COLUMNS];
    EACH(c, TEAM_COLUMNS) runs[c] = b_run(b_lines[c], k);
    Sum of_run[TEAM_ROWS][TEAM_COLUMNS];
    EACH(r, TEAM_ROWS)
      EACH(c, TEAM_COLUMNS) of_run[r][c] = Sum(0);
    EACH(part, RUN / CHUNK) {
      Factors b[TEAM_COLUMNS];
#if BITS > 0
      EACH(c, TEAM_COLUMNS)
        EACH(i, CHUNK) b[c].lanes[i] = unscaled_weight(runs[c], part * CHUNK + i);
#else
      EACH(c, TEAM_COLUMNS) b[c] = b_factors(runs[c]);
#endif
      EACH(r, TEAM_ROWS) {
        const Factors a = a_factors(a_chunk(a_lines[r], k + part * CHUNK));
        EACH(c, TEAM_COLUMNS) of_run[r][c] = plus_products(of_run[r][c], a, b[c]);
      }
    }
#if BITS > 0
    EACH(r, TEAM_ROWS)
      EACH(c, TEAM_COLUMNS) of_run[r][c] *= runs[c].scale;
#endif
    EACH(r, TEAM_ROWS)
      EACH(c, TEAM_COLUMNS) sums[r][c] += of_run[r][c];
  }

  EACH(r, TEAM_ROWS)
    EACH(c, TEAM_COLUMNS) {
      COMBINE_IN_SUBGROUP(sums[r][c], op_add);
      if (thread() % LANES == 0) partial_sums[thread() / LANES][r * TEAM_COLUMNS + c] = sums[r][c];
    }
  barrier();
  for (int first = member() * WIDTH; exists && first < TEAM_ROWS * TEAM_COLUMNS;
       first += TEAM * WIDTH) {
    Sum totals[WIDTH];
    EACH(i, WIDTH) {
      totals[i] = Sum(0);
      for (int part = 0; part < TEAM / LANES; ++part)
        totals[i] += partial_sums[team_in_block() * (TEAM / LANES) + part][first + i];
    }
    write_sums(batch, first_row + first / TEAM_COLUMNS, first_column + first % TEAM_COLUMNS,
               totals);
  }
}
