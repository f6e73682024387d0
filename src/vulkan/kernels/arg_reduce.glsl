// A team finds the best of a part of a line. If there are several parts, a second launch, with
// READS_PARTS, finds the best of those.
#include "entries.glsl"
#include "lines.glsl"

TEAM_REDUCTION(least_key, Key, min)
TEAM_REDUCTION(least_position, Index, min)

/// It is its own inverse.
Index order_of(Index i) { return TAKES_LAST == 1 ? LENGTH - 1 - i : i; }

Entry entry_at(LinePart own, Index i) {
#if READS_PARTS
  return load_entry(BESTS, own.line * PART_LENGTH + i);
#else
  const Key key = key_of(read_input(own.start + i * INNER));
  const bool is_nan = HAS_NAN == 1 && key == ~Key(0);
  return Entry(is_nan ? Key(0) : FINDS_MAXIMUM == 1 ? ~key : key, order_of(i));
#endif
}

void arg_reduce() {
  const LinePart own = own_part();
  Entry best = kAfterAll;
  for (Index i = own.first + member(); i < own.end; i += TEAM) {
    const Entry next = entry_at(own, i);
    if (is_before(next, best)) best = next;
  }
  const Key key = least_key(best.key);
  const Index position = least_position(best.key == key ? best.position : kAfterAll.position);
  if (member() != 0 || own.line >= LINES) return;
#if WRITES_PARTS
  store_entry(BESTS, team(), Entry(key, position));
#else
  write_output(own.line, order_of(position));
#endif
}
