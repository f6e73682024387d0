// ir::Append. In the place of its past, which only the kernel can know, it writes only the new
// rows.

void append() {
  const bool is_in_place = PAST == PRESENT && PAST_ROWS == ROWS;
  const Index rows = is_in_place ? FRESH_ROWS : ROWS;
  for (Index i = thread_in_grid(); i < BATCHES * HEADS * rows * PIECES; i += BLOCKS * THREADS) {
    Index batch = i;
    const Index column = peel(batch, PIECES) * PIECE;
    Index row = peel(batch, rows);
    const Index head = peel(batch, HEADS), start = Index(read_start(batch));
    if (is_in_place) row += start;
    uvec4 piece = uvec4(0);
    if (row < start) {
      piece = load_piece(advanced(PAST, past_line(batch, head, row) + column, ELEMENT_BYTES));
    } else if (row < start + FRESH_ROWS) {
      piece =
          load_piece(advanced(FRESH, fresh_line(batch, head, row - start) + column, ELEMENT_BYTES));
    }
    store_piece(advanced(PRESENT, present_line(batch, head, row) + column, ELEMENT_BYTES), piece);
  }
}
