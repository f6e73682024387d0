// ir::RegionPool, whose taps ir/sampling.h describes. Each thread takes one vector of the result.

/// One bin of a region along one axis. Its samples have two taps each, and its pixels one.
struct Bin {
  Sum start, size, count, number;
  Sum first, visited;
  Index extent;  ///< Of the image.
  bool has_zeros;
};

const int kTaps = TAKES_PIXELS == 1 ? 1 : 2;

Bin bin_of(Index axis, Index number, Index extent) {
  Bin bin = Bin(read_region(axis), read_region(axis + 1), read_region(axis + 2), Sum(number),
                Sum(0), Sum(0), extent, false);
  if (TAKES_PIXELS == 1) {
    bin.first = op_maximum(bin.start + floor(bin.number * bin.size), Sum(0));
    bin.visited =
        op_minimum(bin.start + ceil((bin.number + 1) * bin.size), Sum(extent)) - bin.first;
  } else if (bin.count >= 1 && extent > 0) {
    // A region may be far larger than the image, so only the samples near that are visited.
    const Sum step = op_divide(bin.size, bin.count);
    bin.visited = is_finite(step) ? bin.count : Sum(0);
    if (step > 0) {
      bin.first = op_maximum(floor((-1 - bin.start - bin.number * bin.size) / step) - 1, Sum(0));
      bin.visited = op_minimum(bin.count - bin.first, Sum(extent + 1) / step + 4);
    }
  }
  bin.has_zeros = !(bin.visited > 0) || (TAKES_PIXELS == 0 && bin.visited < bin.count);
  return bin;
}

/// False if the tap does not count.
bool find_tap(inout Bin bin, Index tap, out Index position, out Sum weight) {
  weight = 1;
  position = min(Index(bin.first) + tap, bin.extent - 1);
  if (TAKES_PIXELS == 1) return true;
  precise Sum x =
      bin.start + (bin.number + op_divide(bin.first + Sum(tap / 2) + 0.5, bin.count)) * bin.size;
  const bool is_inside = x >= -1 && x <= Sum(bin.extent), is_second = tap % 2 == 1;
  const Sum at = is_inside ? clamp(x, Sum(0), Sum(bin.extent - 1)) : Sum(0);
  const Index below = min(Index(at), bin.extent - 1);
  const Sum part = at - Sum(below);
  if (part == 0) bin.has_zeros = true;
  position = min(below + Index(is_second), bin.extent - 1);
  weight = is_second ? part : 1 - part;
  return is_second ? part > 0 : is_inside;
}

void region_pool() {
  Index row = thread_in_grid();
  const Index channel = peel(row, COLUMNS / WIDTH) * WIDTH;
  if (row >= ROWS) return;
  Index region = row;
  const Index bin_x = peel(region, BINS_X), bin_y = peel(region, BINS_Y);
  const Index image = Index(read_image(region));
  Bin rows = bin_of(2 * region * AXIS_NUMBERS, bin_y, image < IMAGES ? HEIGHT : Index(0));
  Bin columns = bin_of((2 * region + 1) * AXIS_NUMBERS, bin_x, IMAGE_WIDTH);
  Sum totals[WIDTH];
  EACH(i, WIDTH) totals[i] = AVERAGES == 1 ? 0.0 : -INFINITY;
  Index y, x;
  Sum row_weight, column_weight;
  for (Index tap_y = 0; Sum(tap_y / kTaps) < rows.visited; ++tap_y) {
    if (!find_tap(rows, tap_y, y, row_weight)) continue;
    for (Index tap_x = 0; Sum(tap_x / kTaps) < columns.visited; ++tap_x) {
      if (!find_tap(columns, tap_x, x, column_weight)) continue;
      const Element pixel[WIDTH] =
          read_input(((image * HEIGHT + y) * IMAGE_WIDTH + x) * COLUMNS + channel);
      EACH(i, WIDTH) {
        const Sum term = row_weight * column_weight * pixel[i];
        totals[i] = AVERAGES == 1 ? totals[i] + term : op_maximum(totals[i], term);
      }
    }
  }
  const Sum samples =
      (rows.count > 1 ? rows.count : Sum(1)) * (columns.count > 1 ? columns.count : Sum(1));
  EACH(i, WIDTH) {
    if (AVERAGES == 1) {
      totals[i] /= samples;
    } else if (rows.has_zeros || columns.has_zeros) {
      totals[i] = op_maximum(totals[i], Sum(0));
    }
  }
  write_result(row, channel, totals);
}
