// A team normalises a row. Each member holds HELD vectors of it, or with none reads it again.
#include "teams.glsl"

TEAM_REDUCTION(sum_of_team, Sum, op_add)
TEAM_REDUCTION(maximum_of_team, Sum, max)

#if HELD > 0
#define EACH_OWN_VECTOR                                                                        \
  [[unroll]] for (int h = 0, column = member() * WIDTH; h < HELD; ++h, column += TEAM * WIDTH) \
    if (column < columns)
#define OWN_VECTOR held[h]
#else
#define EACH_OWN_VECTOR \
  for (Index column = member() * WIDTH; column < columns; column += TEAM * WIDTH)
#define OWN_VECTOR prologue(row, column)
#endif

/// Runs `statement` on each element `x` that the thread has.
#define EACH_OWN(statement)               \
  EACH_OWN_VECTOR {                       \
    const Sum vector[WIDTH] = OWN_VECTOR; \
    EACH(lane, WIDTH) {                   \
      const Sum x = vector[lane];         \
      statement;                          \
    }                                     \
  }

void normalize_rows() {
  const Index row = team(), columns = row < ROWS ? COLUMNS : Index(0);
#if HELD > 0
  Sum held[HELD][WIDTH];
  EACH_OWN_VECTOR held[h] = prologue(row, column);
#endif
  Sum centre = 0, total = 0;
#if SOFTMAX || LOG_SOFTMAX
  // A NaN may be lost here, but reaches the total.
  centre = -INFINITY;
  EACH_OWN(centre = max(centre, x))
  centre = maximum_of_team(centre);
#if SOFTMAX
  EACH_OWN(total += fast_exp(x - centre))
  const Sum factor = op_divide(Sum(1), sum_of_team(total));
#else
  // Leaving out the row maximum's own 1 keeps the others from vanishing beside it.
  Sum ties = 0;
  EACH_OWN(if (x - centre == 0)++ ties; else total += fast_exp(x - centre))
  ties = sum_of_team(ties);
  precise Sum others = (ties - 1) + sum_of_team(total);
  const Sum factor = op_log1p(others);
#endif
#else
#if CENTRES
  EACH_OWN(centre += x)
  centre = op_divide(sum_of_team(centre), Sum(COLUMNS));
#endif
  EACH_OWN(total += (x - centre) * (x - centre))
  const Sum factor = 1 / op_sqrt(sum_of_team(total) / Sum(COLUMNS) + EPSILON);
#endif
  EACH_OWN_VECTOR {
    Sum results[WIDTH] = OWN_VECTOR;
    EACH(lane, WIDTH) {
      precise Sum x = results[lane] - centre;
      results[lane] = SOFTMAX == 1       ? fast_exp(x) * factor
                      : LOG_SOFTMAX == 1 ? x - factor
                                         : x * factor;
    }
    write_result(row, column, results);
  }
}
