// Types, threads and memory access for every kernel. GLSL has no templates, so a generator defines
// a kernel's parameters as macros and its operands as functions, and then includes its file.
//
// Integers of under 32 bits, and booleans, are computed in 32, and half types in float32.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_spirv_intrinsics : require
#if SUBGROUP > 1
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if COOPERATIVE_MATRICES
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#endif

// SPIR-V's SignedZeroInfNanPreserve, without which a driver may assume that there is no NaN; and
// its RoundingModeRTE.
spirv_execution_mode(capabilities = [4466], 4461, 32);
#if FLOAT64
spirv_execution_mode(capabilities = [4466], 4461, 64);
#endif
#if FLOAT16
spirv_execution_mode(capabilities = [4466], 4461, 16);
spirv_execution_mode(capabilities = [4467], 4462, 16);
#endif

#define f32 float
#define f64 double
#define i32 int
#define i64 int64_t
#define u32 uint
#define u64 uint64_t
#define Address u64

#define EACH(i, count) [[unroll]] for (int i = 0; i < (count); ++i)
#define CEIL_DIV(value, divisor) (((value) + (divisor) - 1) / (divisor))

#define INFINITY uintBitsToFloat(0x7f800000U)
#define NAN uintBitsToFloat(0x7fc00000U)

layout(local_size_x = THREADS) in;

layout(scalar, binding = 0) uniform Args {
  Address pointers[POINTERS];
#if SIZES > 0
  i64 sizes[SIZES];
#endif
  i64 first_site;
}
args;

// ---- Threads

// Nothing says which of a workgroup's invocations form a subgroup.
int thread() {
#if SUBGROUP > 1
  return int(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID);
#else
  return int(gl_LocalInvocationIndex);
#endif
}

Index block() { return Index(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }
Index thread_in_grid() { return block() * THREADS + thread(); }

/// Returns `position % size`, and leaves the quotient in `position`.
Index peel(inout Index position, Index size) {
  const Index quotient = Index(UnsignedIndex(position) / UnsignedIndex(size));
  const Index remainder = position - quotient * size;
  position = quotient;
  return remainder;
}

/// As `barrier`, for what a kernel with COHERENT memory has stored too.
void memory_barrier() {
  groupMemoryBarrier();
  barrier();
}

// ---- Memory. An access is aligned to its size, and its bytes are the first of four words.

layout(buffer_reference, buffer_reference_align = 1) COHERENT buffer Bytes1 { uint8_t bits; };
layout(buffer_reference, buffer_reference_align = 2) COHERENT buffer Bytes2 { uint16_t bits; };
layout(buffer_reference, buffer_reference_align = 4) COHERENT buffer Bytes4 { u32 bits; };
layout(buffer_reference, buffer_reference_align = 8) COHERENT buffer Bytes8 { uvec2 bits; };
layout(buffer_reference, buffer_reference_align = 16) COHERENT buffer Bytes16 { uvec4 bits; };

/// Zero, which the driver's compiler cannot know: a site's number is never negative.
u32 opaque_zero() { return u32(u64(args.first_site) >> 63); }

Address advanced(Address start, Index elements, int bytes_each) {
#if SOFTWARE
  // lavapipe reads an address that all lanes share even where none of them runs.
  elements += Index(opaque_zero() & gl_LocalInvocationIndex);
#endif
  return start + u64(i64(elements) * bytes_each);
}

uvec4 load1(Address from) { return uvec4(u32(Bytes1(from).bits), 0, 0, 0); }
uvec4 load2(Address from) { return uvec4(u32(Bytes2(from).bits), 0, 0, 0); }
uvec4 load4(Address from) { return uvec4(Bytes4(from).bits, 0, 0, 0); }
uvec4 load8(Address from) { return uvec4(Bytes8(from).bits, 0, 0); }
uvec4 load16(Address from) { return Bytes16(from).bits; }

void store1(Address to, uvec4 words) { Bytes1(to).bits = uint8_t(words.x); }
void store2(Address to, uvec4 words) { Bytes2(to).bits = uint16_t(words.x); }
void store4(Address to, uvec4 words) { Bytes4(to).bits = words.x; }
void store8(Address to, uvec4 words) { Bytes8(to).bits = words.xy; }
void store16(Address to, uvec4 words) { Bytes16(to).bits = words; }

// ---- Between stored and computed types

/// To the nearest float16, whatever way the device's own conversion rounds.
f32 rounded_to_f16(f32 x) {
  const f32 kHalfwayToInfinity = 65520.0;
  const u32 sign = floatBitsToUint(x) & 0x80000000U;
  // Adding this leaves 10 bits of mantissa, or fewer for a subnormal.
  const f32 large =
      uintBitsToFloat(max(floatBitsToUint(x) & 0x7f800000U, 113U << 23) + (13U << 23));
  precise f32 size = (abs(x) + large) - large;
  if (abs(x) >= kHalfwayToInfinity) size = INFINITY;
  return uintBitsToFloat(floatBitsToUint(size) | sign);
}

// Ties round to even. A NaN is made quiet, or it might lose its whole mantissa.
f32 rounded_to_bf16(f32 x) {
  const u32 kQuietBit = 0x400000U, kJustUnderHalf = 0x7fffU;
  const u32 raw = floatBitsToUint(x);
  return uintBitsToFloat((isnan(x) ? raw | kQuietBit : raw + kJustUnderHalf + (raw >> 16 & 1U)) &
                         0xffff0000U);
}

// The same number, of which the compiler then knows nothing. Mesa drops a conversion that the next
// one undoes, rounding and all.
f32 opaque(f32 x) { return uintBitsToFloat(floatBitsToUint(x) | opaque_zero()); }
#if FLOAT64
f64 opaque(f64 x) { return uint64BitsToDouble(doubleBitsToUint64(x) | opaque_zero()); }

/// A driver's own conversion may flush a subnormal number, which float64 holds.
f64 widened(f32 x) {
  const u32 bits = floatBitsToUint(x);
  if ((bits & 0x7f800000U) != 0) return f64(x);
  const f64 size = f64(bits & 0x7fffffU) * 1.4012984643248171e-45LF;
  return uint64BitsToDouble(doubleBitsToUint64(size) | u64(bits >> 31) << 63);
}
#endif

i32 wrapped_to_i8(i32 x) { return bitfieldExtract(x, 0, 8); }
i32 wrapped_to_i16(i32 x) { return bitfieldExtract(x, 0, 16); }
u32 wrapped_to_u8(u32 x) { return x & 0xffU; }
u32 wrapped_to_u16(u32 x) { return x & 0xffffU; }
u32 wrapped_to_boolean(u32 x) { return x & 1U; }

// Element `i` of the words.
f32 f16_in(uvec4 words, int i) { return unpackHalf2x16(words[i / 2])[i % 2]; }
f32 bf16_in(uvec4 words, int i) {
  return uintBitsToFloat(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000U);
}
f32 f32_in(uvec4 words, int i) { return uintBitsToFloat(words[i]); }
i32 i8_in(uvec4 words, int i) { return bitfieldExtract(i32(words[i / 4]), i % 4 * 8, 8); }
u32 u8_in(uvec4 words, int i) { return bitfieldExtract(words[i / 4], i % 4 * 8, 8); }
u32 boolean_in(uvec4 words, int i) { return min(u8_in(words, i), 1U); }
i32 i16_in(uvec4 words, int i) { return bitfieldExtract(i32(words[i / 2]), i % 2 * 16, 16); }
u32 u16_in(uvec4 words, int i) { return bitfieldExtract(words[i / 2], i % 2 * 16, 16); }
i32 i32_in(uvec4 words, int i) { return i32(words[i]); }
u32 u32_in(uvec4 words, int i) { return words[i]; }
u64 u64_in(uvec4 words, int i) { return packUint2x32(i == 0 ? words.xy : words.zw); }
i64 i64_in(uvec4 words, int i) { return i64(u64_in(words, i)); }

// Elements as one word, or one element as two.
u32 f16_words(f32 low, f32 high) {
#if FLOAT16
  return packFloat2x16(f16vec2(low, high));
#else
  return packHalf2x16(vec2(rounded_to_f16(low), rounded_to_f16(high)));
#endif
}
u32 bf16_words(f32 low, f32 high) {
  return floatBitsToUint(rounded_to_bf16(low)) >> 16 | floatBitsToUint(rounded_to_bf16(high));
}
u32 f32_words(f32 x) { return floatBitsToUint(x); }
u32 u8_words(u32 a, u32 b, u32 c, u32 d) {
  return (a & 0xffU) | (b & 0xffU) << 8 | (c & 0xffU) << 16 | d << 24;
}
u32 u16_words(u32 low, u32 high) { return (low & 0xffffU) | high << 16; }
u32 u32_words(u32 x) { return x; }
uvec2 u64_words(u64 x) { return unpackUint2x32(x); }

#if FLOAT64
f64 f64_in(uvec4 words, int i) { return uint64BitsToDouble(u64_in(words, i)); }
uvec2 f64_words(f64 x) { return u64_words(doubleBitsToUint64(x)); }
#endif

// ---- Indices

/// Where a gather reports an index that is out of range. It lies in host memory.
layout(buffer_reference, buffer_reference_align = 8) buffer Status {
  u32 site;
  u32 unused;
  i64 index;
};

/// `index` counted from the front. One that is out of range is reported, and clears `valid`.
Index checked_index(i64 index, i64 size, Address status, i64 site, inout bool valid) {
  if (index >= -size && index < size) return Index(index < 0 ? index + size : index);
  if (atomicCompSwap(Status(status).site, 0U, u32(site)) == 0U) Status(status).index = index;
  valid = false;
  return Index(0);
}
