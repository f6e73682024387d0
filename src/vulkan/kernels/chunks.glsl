// Matmuls and attention move lines in chunks: 16 bytes, or CHUNK elements, as they are stored.
// Where a line is not aligned for that, a chunk is put together from smaller pieces.

/// The pieces come in order.
void put_piece(inout uvec4 chunk, int byte, uvec4 piece) {
  if (byte == 0) {
    chunk = piece;
  } else if (byte == 8) {
    chunk.zw = piece.xy;
  } else {
    chunk[byte / 4] |= piece.x << byte % 4 * 8;
  }
}

/// Defines a function for the chunk from element `k` of a line, with zeros from `size` on.
#define CHUNK_READER(name, piece, load_piece, size, stride)               \
  uvec4 name(Address line, Index k) {                                     \
    uvec4 chunk = uvec4(0);                                               \
    EACH(p, CHUNK / piece) {                                              \
      const Index at = k + p * piece;                                     \
      if (at < size) {                                                    \
        put_piece(chunk, p* piece* ELEMENT_BYTES,                         \
                  load_piece(advanced(line, at* stride, ELEMENT_BYTES))); \
      }                                                                   \
    }                                                                     \
    return chunk;                                                         \
  }
