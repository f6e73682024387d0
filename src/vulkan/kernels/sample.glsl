// ir::Sample, whose taps ir/sampling.h describes. Each thread takes one vector of the result.

const int kZeros = 0, kBorder = 1, kMirrorsOnCentres = 2;

/// The pixel that shows at `position`; -1 for a zero.
Index padded_position(Index position, Index size) {
  if (position >= 0 && position < size) return position;
  if (PADDING == kZeros || size == 0) return Index(-1);
  if (PADDING == kBorder || size == 1) return position < 0 ? Index(0) : size - 1;
  const Index repeated_edge = PADDING == kMirrorsOnCentres ? 0 : 1;
  const Index period = 2 * (size - 1 + repeated_edge);
  const Index phase = (position < 0 ? -position - repeated_edge : position) % period;
  return min(phase, period - phase - repeated_edge);
}

/// Tap `i` of the 1, 2 or 4 of a nearest, linear or cubic sample along one axis. False if it does
/// not count.
bool find_tap(Sum x, Index size, int i, out Index position, out Sum weight) {
  const Sum kFarOutside = 1 << 22, kA = -0.75;
  x = op_minimum(op_maximum(x, -kFarOutside), Sum(size) + kFarOutside);
  const Sum below = TAPS == 1 ? roundEven(x) : floor(x), part = x - below;
  const int shift = TAPS == 4 ? i - 1 : i;
  const Sum d = abs(part - shift);
  weight = TAPS == 1 ? Sum(1) : i == 0 ? 1 - part : part;
  if (TAPS == 4)
    weight = d < 1 ? (d * (kA + 2) - (kA + 3)) * d * d + 1 : (d - 1) * (d - 2) * (d - 2) * kA;
  position = padded_position((isnan(x) ? Index(0) : Index(below)) + shift, size);
  return position >= 0 && (SKIPS_ZERO_WEIGHTS == 0 || weight != 0);
}

void sample_points() {
  Index point = thread_in_grid();
  const Index channel = peel(point, COLUMNS / WIDTH) * WIDTH;
  if (point >= ROWS) return;
  Index image = point;
  peel(image, GROUP_POINTS);
#if PICKS_IMAGES
  image = Index(read_image(image));
#endif
  const Index sizes[AXES] = Index[](SIZES_OF_AXES), strides[AXES] = Index[](STRIDES_OF_AXES);
  Sum coordinates[AXES], sums[WIDTH];
  EACH(axis, AXES) coordinates[axis] = read_point(point * AXES + axis);
  EACH(i, WIDTH) sums[i] = 0;
  for (int corner = 0; corner < CORNERS && image < IMAGES; ++corner) {
    Index offset = image * IMAGE_STRIDE + channel * CHANNEL_STRIDE;
    Sum weight = 1;
    bool counts = true;
    int rest = corner;
    EACH(axis, AXES) {
      Index position;
      Sum along;
      if (!find_tap(coordinates[axis], sizes[axis], rest % TAPS, position, along)) counts = false;
      offset += position * strides[axis];
      weight *= along;
      rest /= TAPS;
    }
    if (!counts) continue;
    const Element x[WIDTH] = read_input(offset);
    EACH(i, WIDTH) sums[i] += weight * x[i];
  }
  write_result(point, channel, sums);
}
