// Running reductions, and compaction, which is a running count. Where a line has several parts, one
// kernel totals each, and the next starts from those before its own. So the order never varies.
#include "lines.glsl"

TEAM_REDUCTION(total_of_team, Sum, combine)

Sum element_of(LinePart own, Index i) {
  return i < own.end ? Sum(read_input(own.start + i * INNER)) : IDENTITY;
}

void total_parts() {
  const LinePart own = own_part();
  Sum total = IDENTITY;
  for (Index i = own.first + member(); i < own.end; i += TEAM)
    total = combine(total, element_of(own, i));
  total = total_of_team(total);
  if (member() == 0 && own.line < LINES) write_total(team(), total);
}

shared Sum running[THREADS];

/// Hillis and Steele's scan. Returns the total of the members before this one, and of all.
Sum scan_team(Sum x, out Sum of_all) {
  of_all = x;
  if (TEAM == 1) return IDENTITY;
  for (int apart = 1; apart <= TEAM; apart *= 2) {
    barrier();
    running[thread()] = x;
    barrier();
    if (member() >= apart) x = combine(running[thread() - apart], x);
  }
  of_all = running[thread() - member() + TEAM - 1];
  return member() == 0 ? IDENTITY : running[thread() - 1];
}

void scan_parts() {
  const int kItems = 8;
  const LinePart own = own_part();
  Sum carry = IDENTITY;
  for (Index i = member(); i < own.part && own.line < LINES; i += TEAM)
    carry = combine(carry, read_total(team() - own.part + i));
  carry = total_of_team(carry);
  for (Index done = 0; done < PART_LENGTH; done += TEAM * kItems) {
    const Index first = own.first + done + member() * kItems;
    Sum totals[kItems];
    EACH(i, kItems) totals[i] = element_of(own, first + i);
    EACH(i, kItems - 1) totals[i + 1] = combine(totals[i], totals[i + 1]);
    Sum of_all;
    const Sum before = combine(carry, scan_team(totals[kItems - 1], of_all));
    carry = combine(carry, of_all);
    EACH(i, kItems) {
      const Sum total = combine(before, totals[i]);
#if COMPACTS
      if (element_of(own, first + i) != 0 && total <= COUNT)
        write_output(Index(total - 1), first + i);
#else
      if (first + i < own.end) write_output(own.start + (first + i) * INNER, total);
#endif
    }
  }
}
