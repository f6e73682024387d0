// ir::Scatter, with no atomics on floats, which few devices have. The updates of each row are
// chained into a list, and the threads of the update at its head then walk it.

const u32 kEndOfList = ~0U;

Bytes4 head_of(Index update) { return Bytes4(advanced(HEADS, Index(read_target(update)), 4)); }
Bytes4 link_of(u32 update) { return Bytes4(advanced(LINKS, Index(update), 4)); }
Bytes1 ends_list(Index update) { return Bytes1(advanced(ENDS_LIST, update, 1)); }

/// In place there is little to do, which only the kernel can know, so the grid stays small.
void prepare_scatter() {
  for (Index i = thread_in_grid(); i < UPDATES; i += BLOCKS * THREADS) head_of(i).bits = kEndOfList;
  if (INPUT == OUTPUT) return;
  for (Index i = thread_in_grid() * PIECE; i < ROWS * COLUMNS; i += BLOCKS * THREADS * PIECE) {
    store_piece(advanced(OUTPUT, i, ELEMENT_BYTES),
                load_piece(advanced(INPUT, IS_UNIFORM == 1 ? Index(0) : i, ELEMENT_BYTES)));
  }
}

void link_updates() {
  const Index update = thread_in_grid();
  if (update >= UPDATES) return;
  Bytes4 head = head_of(update);
  const u32 next = atomicExchange(head.bits, u32(update));
  link_of(u32(update)).bits = next;
  ends_list(update).bits = uint8_t(next == kEndOfList);
}

/// Puts each list in the order of the updates, by merging runs of 1, 2, 4... The thread of the
/// update that ended it does so.
void sort_lists() {
  const Index update = thread_in_grid();
  if (update >= UPDATES || u32(ends_list(update).bits) == 0U) return;
  for (u32 run = 1U, merges = 2U; merges > 1U; run *= 2U) {
    Bytes4 tail = head_of(update);
    merges = 0U;
    for (u32 a = tail.bits, b; a != kEndOfList; a = b, ++merges) {
      u32 left_of_a = 0U, left_of_b = run;
      for (b = a; left_of_a < run && b != kEndOfList; b = link_of(b).bits) ++left_of_a;
      while (left_of_a > 0U || (left_of_b > 0U && b != kEndOfList)) {
        const bool takes_a = left_of_a > 0U && (left_of_b == 0U || a < b);
        tail.bits = takes_a ? a : b;
        tail = link_of(takes_a ? a : b);
        if (takes_a) {
          a = tail.bits;
          --left_of_a;
        } else {
          b = tail.bits;
          --left_of_b;
        }
      }
    }
    tail.bits = kEndOfList;
  }
}

void apply_updates() {
  Index update = thread_in_grid();
  const Index column = peel(update, COLUMNS);
  if (update >= UPDATES || head_of(update).bits != u32(update)) return;
  const Index element = Index(read_target(update)) * COLUMNS + column;
#if COMBINES
  Sum total = read_output(element);
  for (u32 u = u32(update); u != kEndOfList; u = link_of(u).bits)
    total = combine(total, read_update(Index(u) * COLUMNS + column));
  write_output(element, total);
#else
  u32 last = 0U;
  for (u32 u = u32(update); u != kEndOfList; u = link_of(u).bits) last = max(last, u);
  write_output(element, read_update(Index(last) * COLUMNS + column));
#endif
}
