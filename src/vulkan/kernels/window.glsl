// The geometry of a window over NHWC pixels, as depth, height and width.

#define TAPS (SIZE_Z * SIZE_Y * SIZE_X)

/// Where a window starts.
struct Origin {
  Index image, z, y, x;
};

Origin origin_of(Index pixel) {
  const Index x = peel(pixel, OUTPUT_X), y = peel(pixel, OUTPUT_Y), z = peel(pixel, OUTPUT_Z);
  return Origin(pixel, z * STRIDE_Z - PAD_Z, y * STRIDE_Y - PAD_Y, x * STRIDE_X - PAD_X);
}

/// False for a tap in the padding.
bool find_tap(Origin origin, Index tap, out Index offset) {
  const Index x = origin.x + peel(tap, SIZE_X) * DILATION_X;
  const Index y = origin.y + peel(tap, SIZE_Y) * DILATION_Y, z = origin.z + tap * DILATION_Z;
  offset = (((origin.image * INPUT_Z + z) * INPUT_Y + y) * INPUT_X + x) * PIXEL_STRIDE;
  return all(lessThan(UnsignedIndex3(z, y, x), UnsignedIndex3(INPUT_Z, INPUT_Y, INPUT_X)));
}
