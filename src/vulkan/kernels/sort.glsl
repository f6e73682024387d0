// The two kernels of a sort, whose passes gpu/sort_generator.h describes.
#include "entries.glsl"

/// Puts an entry at `rank` of a row's run, for the next pass or else in the output.
void put_entry(Index row, Index run, Index rank, Entry entry) {
  if (rank >= KEPT) return;
#if IS_LAST
  write_output(row * KEPT + rank, entry.position);
#else
  store_entry(NEXT, (row * RUNS + run) * KEPT + rank, entry);
#endif
}

#ifdef TILE

shared Entry entries[2 * THREADS];

/// Whether a slot of `entries` stands for an element.
bool find_slot(int slot, out Index row, out Index run, out Index column) {
  row = block() * (2 * THREADS / TILE) + slot / TILE;
  run = peel(row, RUNS);
  column = run * TILE + slot % TILE;
  return row < ROWS && column < COLUMNS;
}

/// Batcher's bitonic network. A thread takes two elements.
void sort_tiles() {
  Index row, run, column;
  for (int slot = thread(); slot < 2 * THREADS; slot += THREADS) {
    entries[slot] = kAfterAll;
    if (!find_slot(slot, row, run, column)) continue;
    const Key key = key_of(read_input(row * COLUMNS + column));
    entries[slot] = Entry(DESCENDING == 1 ? ~key : key, column);
  }
  barrier();
  for (int sorted = 1; sorted < TILE; sorted *= 2) {
    for (int gap = sorted; gap > 0; gap /= 2) {
      // The first round of a merge mirrors its second run, so that every comparison ascends.
      const int low = 2 * thread() - (thread() & (gap - 1));
      const int high = gap == sorted ? low ^ (2 * gap - 1) : low + gap;
      const Entry a = entries[low], b = entries[high];
      if (is_before(b, a)) {
        entries[low] = b;
        entries[high] = a;
      }
      barrier();
    }
  }
  for (int slot = thread(); slot < 2 * THREADS; slot += THREADS) {
    if (find_slot(slot, row, run, column)) put_entry(row, run, slot % TILE, entries[slot]);
  }
}

#else

Index length_of(Index run) { return Index(min(i64(GIVEN_KEPT), COLUMNS - run * GIVEN_SPAN)); }

/// Each entry finds its rank by counting, in every run, those that go before it.
void merge_runs() {
  Index row = thread_in_grid();
  const Index place = peel(row, GIVEN_KEPT), own = peel(row, GIVEN_RUNS);
  if (row >= ROWS || place >= length_of(own)) return;
  const Entry entry = load_entry(GIVEN, thread_in_grid());
  const Index first_run = own / WAYS * WAYS;
  Index rank = place;
  for (Index run = first_run; run < min(first_run + WAYS, GIVEN_RUNS) && rank < KEPT; ++run) {
    Index low = 0, high = run == own ? Index(0) : length_of(run);
    while (low < high) {
      const Index middle = low + (high - low) / 2;
      if (is_before(load_entry(GIVEN, (row * GIVEN_RUNS + run) * GIVEN_KEPT + middle), entry)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    rank += low;
  }
  put_entry(row, own / WAYS, rank, entry);
}

#endif
