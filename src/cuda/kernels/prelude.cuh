// Types and memory access for every kernel. NVRTC compiles these files without any other header,
// and treats each function as a device function. `Index` is defined on its command line: 32 bits
// wide unless a tensor needs more.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;
using Index = HEADRACE_INDEX;
using UnsignedIndex = unsigned HEADRACE_INDEX;

/// A byte that the tensor cores take for a float8.
using e4m3 = char8_t;

// Types that are only stored. `widen` gives the type that they are computed in.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct boolean {
  u8 bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kIsReal = kSame<T, f32> || kSame<T, f64>;
template <class T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;

constexpr u32 kWholeWarp = 0xffffffff;

template <class To, class From>
__forceinline__ To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

__forceinline__ f32 infinity() { return bit_cast<f32>(0x7f800000); }

template <class T>
constexpr T ceil_div(T value, int divisor) {
  return (value + divisor - 1) / divisor;
}

/// Returns `position % size`, and leaves the quotient in `position`.
__forceinline__ Index peel(Index& position, Index size) {
  const Index quotient = UnsignedIndex(position) / UnsignedIndex(size);
  const Index remainder = position - quotient * size;
  position = quotient;
  return remainder;
}

__forceinline__ Index thread_in_grid() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

/// From Hopper on, programmatic dependent launch starts a kernel while the one before it still
/// runs, once every block of that has come here. A decoder's kernels call this first of all, so
/// that weights keep loading through several short kernels.
__forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A kernel may rely on nothing but weights until this returns. Every block must call it, or the
/// kernel after could overtake.
__forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  constexpr int kFewBlocks = 32;  // These leave the GPU to the next kernel in any case.
  if (gridDim.x <= kFewBlocks) let_next_kernel_start();
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__forceinline__ void prefetch_line_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// By the lanes of a warp.
__forceinline__ void prefetch_to_l2(const void* start, int bytes) {
  constexpr int kLineBytes = 128;
#pragma unroll 1
  for (int i = threadIdx.x % 32 * kLineBytes; i < bytes; i += 32 * kLineBytes)
    prefetch_line_to_l2(static_cast<const char*>(start) + i);
}

__forceinline__ u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// When a run is being timed, these keep the moments that a kernel starts and its last part ends.
__forceinline__ void note_start(u64* times, i64 launch) {
  if (times != nullptr && blockIdx.x + threadIdx.x == 0) times[2 * launch] = nanoseconds();
}
__forceinline__ void note_end(u64* times, i64 launch) {
  if (times != nullptr && threadIdx.x % 128 == 0) atomicMax(times + 2 * launch + 1, nanoseconds());
}

// ---- Between stored and computed types

template <class T>
__forceinline__ T widen(T x) {
  return x;
}
__forceinline__ bool widen(boolean x) { return x.bits != 0; }
__forceinline__ f32 widen(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }
__forceinline__ f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

template <class T>
using Wide = decltype(widen(T{}));

/// What a matmul of `T` sums in. `u8` stands for uint8 by int8.
template <class T>
constexpr auto zero_sum() {
  if constexpr (kSame<T, u8>) return i32{};
  if constexpr (!kSame<T, u8>) return f32{};
}
template <class T>
using Sum = decltype(zero_sum<T>());

template <class T>
__forceinline__ T narrow(Wide<T> x) {
  if constexpr (kSame<T, f16>) {
    f16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
  } else if constexpr (kSame<T, bf16>) {
    const u32 raw = bit_cast<u32>(x);
    // Ties round to even. A NaN is made quiet, or it might lose its whole mantissa.
    constexpr u32 kQuietBit = 0x400000, kJustUnderHalf = 0x7fff;
    const u32 rounded = x != x ? raw | kQuietBit : raw + kJustUnderHalf + (raw >> 16 & 1);
    return {u16(rounded >> 16)};
  } else {
    return T{x};
  }
}

/// Two halves in one word.
template <class T>
__forceinline__ u32 narrow_pair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (kSame<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return narrow<T>(low).bits | u32(narrow<T>(high).bits) << 16;
#endif
}

// ---- Vectors

template <class T, int N>
struct Vec {
  T lanes[N];

  __forceinline__ T& operator[](int i) { return lanes[i]; }
  __forceinline__ const T& operator[](int i) const { return lanes[i]; }
};

template <int N, class Lane>
__forceinline__ auto each_lane(Lane lane) {
  Vec<decltype(lane(0)), N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = lane(i);
  return result;
}

/// The widest word that one instruction can move, up to `kBytes`.
template <int kBytes>
constexpr auto word_of() {
  if constexpr (kBytes >= 16) return uint4{};
  if constexpr (kBytes == 8) return uint2{};
  if constexpr (kBytes == 4) return u32{};
  if constexpr (kBytes == 2) return u16{};
  if constexpr (kBytes == 1) return u8{};
}

/// `N` stored elements as whole words, so that they are moved as such and wait in few registers.
template <class T, int N>
struct Packed {
  using Word = decltype(word_of<sizeof(T) * N>());
  static constexpr int kWords = sizeof(T) * N / sizeof(Word);

  Vec<Word, kWords> words;

  __forceinline__ Wide<T> operator[](int i) const { return widen(bit_cast<Vec<T, N>>(words)[i]); }
};

/// `source` is aligned to the smaller of the vector's size and 16 bytes, as is a `target` below.
template <int N, class T>
__forceinline__ Packed<T, N> load(const T* source) {
  using P = Packed<T, N>;
  const auto* words = reinterpret_cast<const typename P::Word*>(source);
  return {each_lane<P::kWords>([&](int i) { return words[i]; })};
}

/// 16 bytes of weights that no other thread of the multiprocessor reads, and so are not kept in L1.
__forceinline__ uint4 load_once(const void* source) {
  uint4 words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(source));
  return words;
}

template <int N, class T>
__forceinline__ Packed<T, N> load_strided(const T* source, Index stride) {
  return bit_cast<Packed<T, N>>(each_lane<N>([&](int i) { return source[i * stride]; }));
}

template <class T, int N>
__forceinline__ void store(T* target, const Packed<T, N>& packed) {
  using P = Packed<T, N>;
#pragma unroll
  for (int i = 0; i < P::kWords; ++i)
    reinterpret_cast<typename P::Word*>(target)[i] = packed.words[i];
}

template <class T, int N>
__forceinline__ void store(T* target, const Vec<Wide<T>, N>& values) {
  if constexpr (kIsHalf<T> && N > 1) {
    const auto pair = [&](int i) { return narrow_pair<T>(values[2 * i], values[2 * i + 1]); };
    store(target, bit_cast<Packed<T, N>>(each_lane<N / 2>(pair)));
  } else {
    store(target,
          bit_cast<Packed<T, N>>(each_lane<N>([&](int i) { return narrow<T>(values[i]); })));
  }
}

/// `stored` in the type `To`, which is its own or another float type.
template <class To, class From>
__forceinline__ To converted(From stored) {
  if constexpr (kSame<To, From>) return stored;
  if constexpr (!kSame<To, From>) return narrow<To>(widen(stored));
}

template <class To, int N, class From>
__forceinline__ Packed<To, N> load_as(const From* source) {
  const Packed<From, N> stored = load<N>(source);
  if constexpr (kSame<To, From>) {
    return stored;
  } else if constexpr (kIsHalf<To> && N > 1) {
    const auto pair = [&](int i) { return narrow_pair<To>(stored[2 * i], stored[2 * i + 1]); };
    return bit_cast<Packed<To, N>>(each_lane<N / 2>(pair));
  } else {
    return bit_cast<Packed<To, N>>(each_lane<N>([&](int i) { return narrow<To>(stored[i]); }));
  }
}

template <class T>
__forceinline__ T shuffle(T value, int lane) {
  if constexpr (sizeof(T) >= 4) {
    return __shfl_sync(kWholeWarp, value, lane);
  } else {
    return T(__shfl_sync(kWholeWarp, int(value), lane));
  }
}

template <class T, int N>
__forceinline__ Packed<T, N> shuffle(const Packed<T, N>& packed, int lane) {
  if constexpr (sizeof packed < 4) {
    return {{shuffle(packed.words[0], lane)}};
  } else {
    const auto words = bit_cast<Vec<u32, sizeof packed / 4>>(packed);
    return bit_cast<Packed<T, N>>(
        each_lane<sizeof packed / 4>([&](int i) { return shuffle(words[i], lane); }));
  }
}
