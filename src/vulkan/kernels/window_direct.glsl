// Pools, and convolutions in narrow groups. A thread takes a vector of channels of RUN adjacent
// pixels, which share the weights. Those lie as [tap][input of the group][filter].
#include "window.glsl"

void direct_window() {
  Index line = thread_in_grid();
  const Index channel = peel(line, CHANNELS / WIDTH) * WIDTH;
  const Index first_x = peel(line, CEIL_DIV(OUTPUT_X, RUN)) * RUN;
  if (line >= LINES) return;
  const Origin first = origin_of(line * OUTPUT_X + first_x);
  const Index first_input = channel / GROUP_FILTERS * GROUP_INPUTS;
  Sum sums[RUN][WIDTH];
  EACH(r, RUN)
    EACH(i, WIDTH) sums[r][i] = IDENTITY;

  for (Index outer = 0; outer < TAPS / UNROLLED_TAPS * GROUP_INPUTS / DEPTH; ++outer) {
    Index taps = outer;
    const Index within = peel(taps, GROUP_INPUTS / DEPTH) * DEPTH;
    EACH(t, UNROLLED_TAPS) {
      const Index tap = taps * UNROLLED_TAPS + t;
#if WEIGHTED
      Weight weights[DEPTH][WIDTH];
      EACH(d, DEPTH)
        weights[d] = read_weights((tap * GROUP_INPUTS + within + d) * CHANNELS + channel);
#endif
      EACH(r, RUN) {
        Origin origin = first;
        origin.x += r * STRIDE_X;
        Index offset;
        Element x[READ_WIDTH];
        EACH(i, READ_WIDTH) x[i] = Element(IDENTITY);
        if (find_tap(origin, tap, offset)) x = read_input(offset + first_input + within);
        EACH(i, WIDTH) {
#if WEIGHTED
          EACH(d, DEPTH) sums[r][i] += Sum(x[CHANNELWISE == 1 ? i : d]) * Sum(weights[d][i]);
#else
          sums[r][i] = combine(sums[r][i], x[i]);
#endif
        }
      }
    }
  }
  EACH(r, RUN) {
    if (first_x + r < OUTPUT_X) write_result(line * OUTPUT_X + first_x + r, channel, sums[r]);
  }
}
