// Elements as the selections order them.

/// An element's place in the order, as an unsigned number, and then its position, for ties.
struct Entry {
  Key key;
  Index position;
};

const Entry kAfterAll = Entry(~Key(0), Index(~UnsignedIndex(0) >> 1));

bool is_before(Entry a, Entry b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// Keys ascend as elements do. Zeros of both signs are equal, and NaN is the largest.
u32 key_of(u32 x) { return x; }
u64 key_of(u64 x) { return x; }
u32 key_of(i32 x) { return u32(x) ^ 1U << 31; }
u64 key_of(i64 x) { return u64(x) ^ 1UL << 63; }
u32 key_of(f32 x) {
  const i32 bits = floatBitsToInt(x);
  return isnan(x) ? ~0U : key_of(bits < 0 ? -(bits & 0x7fffffff) : bits);
}
#if FLOAT64
u64 key_of(f64 x) {
  const i64 bits = doubleBitsToInt64(x);
  return isnan(x) ? ~0UL : key_of(bits < 0 ? -(bits & 0x7fffffffffffffffL) : bits);
}
#endif

Entry load_entry(Address entries, Index i) {
#if ENTRY_BYTES == 8
  const uvec4 words = load8(advanced(entries, i, 8));
  return Entry(Key(words.x), Index(words.y));
#else
  const uvec4 words = load16(advanced(entries, i, 16));
  return Entry(Key(u64_in(words, 0)), Index(i64_in(words, 1)));
#endif
}

void store_entry(Address entries, Index i, Entry entry) {
#if ENTRY_BYTES == 8
  store8(advanced(entries, i, 8), uvec4(entry.key, entry.position, 0, 0));
#else
  store16(advanced(entries, i, 16),
          uvec4(u64_words(u64(entry.key)), u64_words(u64(entry.position))));
#endif
}
