// Each thread copies one vector of one part. PARTS is a COPY for each.

#define COPY(read, write, rows, columns, width)                    \
  if (vector >= 0 && vector < (rows) * ((columns) / (width))) {    \
    Index row = vector;                                            \
    const Index column = peel(row, (columns) / (width)) * (width); \
    write(row, column, read(row, column));                         \
  }                                                                \
  vector -= (rows) * ((columns) / (width));

void concat() {
  Index vector = thread_in_grid();
  PARTS
}
