// ir::LinearAttention. A team keeps one column of one head's state in its registers.
#include "teams.glsl"

TEAM_REDUCTION(sum_of_team, f32, op_add)

#define HELD CEIL_DIV(HEAD_SIZE, TEAM)
#define EACH_HELD                                                    \
  [[unroll]] for (int h = 0, i = member(); h < HELD; ++h, i += TEAM) \
    if (i < HEAD_SIZE)

void linear_attention() {
  const bool exists = team() < HEADS * COLUMNS;
  Index head = exists ? team() : Index(0);
  const Index column = peel(head, COLUMNS);
  const Index outputs = head * ROWS * COLUMNS + column, states = outputs + TOKENS * GROUP * COLUMNS;
  f32 state[HELD];
  EACH_HELD state[h] = read_initial((head * HEAD_SIZE + i) * COLUMNS + column);
  for (Index t = 0; t < TOKENS; ++t) {
    const Index token = head * TOKENS + t;
    f32 key[HELD], recalled = 0.0, update = read_value(token * COLUMNS + column);
    EACH_HELD {
      key[h] = read_key(token * HEAD_SIZE + i);
      state[h] *= read_decay(token * HEAD_SIZE + i);
      recalled += state[h] * key[h];
    }
#if CORRECTS
    update = read_rate(token) * (update - sum_of_team(recalled));
#endif
    EACH_HELD state[h] += key[h] * update;
    for (Index query = 0; query < GROUP; ++query) {
      f32 sum = 0.0;
      EACH_HELD sum += state[h] * read_query((token * GROUP + query) * HEAD_SIZE + i);
      sum = sum_of_team(sum);
      if (exists && member() == 0) write_output(outputs + (t * GROUP + query) * COLUMNS, sum);
    }
    if (exists && KEEPS_STATES == 1)
      EACH_HELD write_output(states + ((1 + t) * HEAD_SIZE + i) * COLUMNS, state[h]);
  }
  if (exists) EACH_HELD write_output(states + i * COLUMNS, state[h]);
}
