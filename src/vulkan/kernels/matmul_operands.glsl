// What every matmul kernel reads: BATCHES products of ROWS lines of A by COLUMNS lines of B, each
// of SIZE_K. A convolution's A is an implicit im2col, and its batches are its groups.
#include "chunks.glsl"

// ---- A

#if CONVOLVES
#include "window.glsl"

struct ALine {
  Address group;
  Origin origin;
};

ALine a_line(Index batch, Index row) {
  return ALine(advanced(A, batch * GROUP_INPUTS, ELEMENT_BYTES), origin_of(row));
}

uvec4 a_chunk(ALine line, Index k) {
  uvec4 chunk = uvec4(0);
  EACH(p, CHUNK / A_PIECE) {
    Index tap = k + p * A_PIECE, offset;
    const bool exists = tap < SIZE_K;
    const Index channel = peel(tap, GROUP_INPUTS);
    if (find_tap(line.origin, tap, offset) && exists) {
      put_piece(chunk, p * A_PIECE * ELEMENT_BYTES,
                load_a_piece(advanced(line.group, offset + channel, ELEMENT_BYTES)));
    }
  }
  return chunk;
}
#else
#define ALine Address

ALine a_line(Index batch, Index row) {
  return advanced(A, a_batch(batch) + row * A_LINE_STRIDE, ELEMENT_BYTES);
}

CHUNK_READER(a_chunk, A_PIECE, load_a_piece, SIZE_K, A_K_STRIDE)
#endif

// ---- B is read in runs of RUN weights, which share a scale if they have one.

#if BITS > 0
#define BLine Index

struct BRun {
  uvec4 words;
  f32 scale, zero_point;
};

BLine b_line(Index batch, Index column) { return b_batch(batch) + column; }

BRun b_run(BLine line, Index k) {
  if (k >= SIZE_K) return BRun(uvec4(0), 0.0, 0.0);
  const Index at = line * QUANTIZED_BLOCKS + k / BLOCK;
  const Address start = advanced(B, line, QUANTIZED_BLOCKS * BLOCK * BITS / 8);
  return BRun(load_b_piece(advanced(start, k / (8 / BITS), 1)), f32(read_scale(at)),
              zero_point_of(at));
}

/// Weight `i` of the run, but for its scale.
f32 unscaled_weight(BRun run, int i) {
  const int bit = (HIGH_FIRST == 1 ? i ^ 1 : i) * BITS;
  const u32 mask = (1U << BITS) - 1U;
#if HAS_LEVELS
  return read_level(Index(run.words[bit / 32] >> bit % 32 & mask)) - run.zero_point;
#else
  // Converting an integer is slow. Left in the mantissa of a power of two, it adds to that.
  const int shift = bit % 16;
  const u32 power = u32(127 + 23 - shift) << 23;
  const f32 sum =
      uintBitsToFloat(run.words[bit / 32] >> (bit % 32 - shift) & mask << shift | power);
#if WHOLE_ZERO_POINT
  precise f32 weight = sum - (uintBitsToFloat(power) + zero_point_of(Index(0)));
#else
  precise f32 weight = (sum - uintBitsToFloat(power)) - run.zero_point;
#endif
  return weight;
#endif
}

/// Of a run of one chunk, from `k`.
uvec4 b_chunk(BRun run, Index k) {
  f32 weights[CHUNK];
  EACH(i, CHUNK) {
    const bool exists = SIZE_K % CHUNK == 0 || k + i < SIZE_K;
    weights[i] = exists ? unscaled_weight(run, i) * run.scale : 0.0;
  }
  return packed_chunk(weights);
}
#else
#define BLine Address
#define BRun uvec4

BLine b_line(Index batch, Index column) {
  return advanced(advanced(B, b_batch(batch), ELEMENT_BYTES), column * B_LINE_STRIDE,
                  ELEMENT_BYTES);
}

CHUNK_READER(b_run, B_PIECE, load_b_piece, SIZE_K, B_K_STRIDE)

uvec4 b_chunk(BRun run, Index k) { return run; }
#endif

// ---- Products on the ordinary units

#if DOTS_BYTES
// SPIR-V's OpSUDot of two words.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4452) i32
    dot_bytes(u32 signed_bytes, u32 unsigned_bytes, spirv_literal int format);

#define Factors uvec4
Factors a_factors(uvec4 chunk) { return chunk; }
Factors b_factors(uvec4 chunk) { return chunk; }

Sum plus_products(Sum sum, Factors a, Factors b) {
  EACH(i, 4) sum += dot_bytes(b[i], a[i], 0);
  return sum;
}
#else
struct Factors {
  Sum lanes[CHUNK];
};

#define FACTORS_OF(name, element_in)                             \
  Factors name(uvec4 chunk) {                                    \
    Factors factors;                                             \
    EACH(i, CHUNK) factors.lanes[i] = Sum(element_in(chunk, i)); \
    return factors;                                              \
  }
FACTORS_OF(a_factors, a_element_in)
FACTORS_OF(b_factors, b_element_in)

Sum plus_products(Sum sum, Factors a, Factors b) {
  EACH(i, CHUNK) {
    const Sum difference = a.lanes[i] - b.lanes[i];
    sum += SUMS_DISTANCES == 1 ? difference * difference : a.lanes[i] * b.lanes[i];
  }
  return sum;
}
#endif

// ---- Results

/// Of a vector of sums, as the epilogue counts. One that does not exist has that of the nearest.
struct Place {
  Index row, column;
  bool exists;
};

Place place_of(Index batch, Index row, Index column) {
  const bool exists = row < ROWS && column < COLUMNS;
  row = min(row, ROWS - 1) + (CONVOLVES == 1 ? Index(0) : batch * ROWS);
  column = min(column, COLUMNS - WIDTH) + (CONVOLVES == 1 ? batch * COLUMNS : Index(0));
  return Place(row, column / (WIDTH / OUTPUT_WIDTH), exists);
}

void write_sums(Index batch, Index row, Index column, Sum sums[WIDTH]) {
  const Place place = place_of(batch, row, column);
  if (place.exists) store_output(place.row, place.column, epilogue(place.row, place.column, sums));
}
