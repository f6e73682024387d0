// A step that is only its epilogue. Each thread takes one vector.

void map() {
  Index row = thread_in_grid();
  const Index column = peel(row, COLUMNS / WIDTH) * WIDTH;
  if (row < ROWS) store_output(row, column, epilogue(row, column));
}
