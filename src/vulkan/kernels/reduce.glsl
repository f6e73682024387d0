// A team reduces one of the PARTS of a row. If there are several, a second launch, whose prologue
// reads their totals, reduces those.
#include "teams.glsl"

TEAM_REDUCTION(total_of_team, Sum, combine)

void reduce() {
  const int kRun = 16;  // Summing in two levels keeps the rounding of a long row small.
  Index part = team();
  const Index row = peel(part, ROWS);
  const Index end = part < PARTS ? min((part + 1) * PART_COLUMNS, COLUMNS) : Index(0);
  Sum total = IDENTITY;
  for (Index column = part * PART_COLUMNS + member() * READ_WIDTH; column < end;) {
    Sum of_run = IDENTITY;
    for (int i = 0; i < kRun && column < end; ++i, column += TEAM * READ_WIDTH) {
      const Sum x[READ_WIDTH] = prologue(row, column);
      EACH(lane, READ_WIDTH) of_run = combine(of_run, x[lane]);
    }
    total = combine(total, of_run);
  }
  total = total_of_team(total);
  if (member() != 0 || part >= PARTS) return;
#if PARTS > 1
  write_total(team(), total);
#else
  write_result(row, Index(0), Sum[](total));
#endif
}
