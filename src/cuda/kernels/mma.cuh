// `mma.sync`, a warp's matmul of a 16-row and an 8-column fragment over 32 bytes of K, and the
// copies that feed it. Lane 4g + t holds rows g and g + 8 and columns 2t and 2t + 1 of the sum.
#pragma once

#include "ops.cuh"

__forceinline__ u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

/// The first place from `shared` on whose address in shared memory is a multiple of `kBytes`.
template <int kBytes>
__forceinline__ char* aligned_in_shared(char* shared) {
  return shared + -shared_address(shared) % kBytes;
}

/// Copies 16 aligned bytes to shared memory, or writes zeros there. See `wait_for_copies`.
__forceinline__ void copy_chunk(void* target, const void* source, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(exists ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(target) = exists ? *static_cast<const uint4*>(source) : uint4{};
#endif
}

/// Fills 16 bytes of shared memory with `element(i)`, for sources that are not aligned or adjacent.
template <class T, class Element>
__forceinline__ void fill_chunk(void* target, Element element) {
  *static_cast<uint4*>(target) = bit_cast<uint4>(each_lane<16 / sizeof(T)>(element));
}

__forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until all but the latest `kPending` commits of this thread have landed.
template <int kPending>
__forceinline__ void wait_for_own_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// Waits until all but the latest `kPending` commits of the whole block have landed. Each thread
/// calls `publish` once its own have.
template <int kPending, class Publish>
__forceinline__ void wait_for_copies(Publish publish) {
  wait_for_own_copies<kPending>();
  publish();
  __syncthreads();
}

/// Where a chunk lies in a tile of 128 bytes a line. This spreads a column of chunks over all
/// banks.
__forceinline__ int swizzled(int line, int chunk) { return line * 128 + (chunk ^ line % 8) * 16; }

/// Four matrices of 8 rows by 16 bytes. Lane i gives the address of row i % 8 of matrix i / 8.
__forceinline__ Vec<u32, 4> load_matrices(const void* row) {
  Vec<u32, 4> m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
  return m;
}

__forceinline__ Vec<u32, 4> load_matrices_transposed(const void* row) {
  Vec<u32, 4> m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
  return m;
}

/// All ones if `a == b`. The compiler cannot see through it, and so cannot index the sums by the
/// lane, which would put them in memory.
__forceinline__ u32 mask_if_equal(int a, int b) {
  u32 mask;
  asm("set.eq.u32.s32 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  return mask;
}

/// Among each four lanes: item `j` of lane `t` becomes item `t` of lane `j`.
template <class Item>
__forceinline__ void transpose_in_quad(Vec<Item, 4>& items) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const bool is_upper = (lane & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) != 0) continue;
      const Item received = shuffle(is_upper ? items[low] : items[low + distance], lane ^ distance);
      items[low] = is_upper ? received : items[low];
      items[low + distance] = is_upper ? items[low + distance] : received;
    }
  }
}

/// The tensor cores keep too few bits of a long sum of these, so each is added apart.
template <class A, class B>
__forceinline__ void multiply_e4m3(f32* sum, const A& a, const B& b) {
  f32 part[4];
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%10, %10, %10, %10};"
      : "=f"(part[0]), "=f"(part[1]), "=f"(part[2]), "=f"(part[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "f"(0.0F));
#pragma unroll
  for (int i = 0; i < 4; ++i) sum[i] += part[i];
}

template <class T>
struct TensorCores {
  using A = Vec<u32, 4>;
  using B = Vec<u32, 2>;

  // The tensor cores would truncate a float32, which biases a long sum.
  static __forceinline__ u32 rounded(u32 word) {
    if constexpr (kSame<T, f32>)
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(bit_cast<f32>(word)));
    return word;
  }
  static __forceinline__ A prepare_a(Vec<u32, 4> words) {
    return each_lane<4>([&](int i) { return rounded(words[i]); });
  }
  static __forceinline__ B prepare_b(u32 low, u32 high) { return {rounded(low), rounded(high)}; }

  static __forceinline__ void multiply(f32* sum, const A& a, const B& b) {
#define HEADRACE_MMA(shape_and_types)                                    \
  asm("mma.sync.aligned." shape_and_types                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#if __CUDA_ARCH__ >= 800
    if constexpr (kSame<T, f16>) HEADRACE_MMA("m16n8k16.row.col.f32.f16.f16.f32");
    if constexpr (kSame<T, bf16>) HEADRACE_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
    if constexpr (kSame<T, f32>) HEADRACE_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
    if constexpr (kSame<T, e4m3>) multiply_e4m3(sum, a, b);
#else
    static_assert(kSame<T, f16>, "Turing's tensor cores take only float16");
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
          "{%0, %1, %2, %3};"
          : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
#endif
  }
};

/// uint8 by int8.
template <>
struct TensorCores<u8> {
  using A = Vec<u32, 4>;
  using B = Vec<u32, 2>;

  static __forceinline__ A prepare_a(Vec<u32, 4> words) { return words; }
  static __forceinline__ B prepare_b(u32 low, u32 high) { return {low, high}; }

  static __forceinline__ void multiply(i32* sum, const A& a, const B& b) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(sum[i % 2 * 2]), "+r"(sum[i % 2 * 2 + 1])
          : "r"(a[i]), "r"(b[i / 2]));
    }
#endif
  }
};

/// Nearly strict float32 from three TF32 matmuls: of the leading parts, and of each with the
/// other's remainder.
template <class T>
struct TensorCores3xTf32 {
  using Cores = TensorCores<T>;

  template <int N>
  struct Parts {
    Vec<u32, N> leading, finite, remainder;
  };
  using A = Parts<4>;
  using B = Parts<2>;

  // An infinity must not meet a remainder, which may be zero or of either sign.
  template <int N>
  static __forceinline__ Parts<N> split(Vec<u32, N> words) {
    Parts<N> parts;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      parts.leading[i] = Cores::rounded(words[i]);
      const f32 remainder = bit_cast<f32>(words[i]) - bit_cast<f32>(parts.leading[i]);
      const bool is_finite = fabsf(remainder) < infinity();
      parts.finite[i] = is_finite ? parts.leading[i] : 0;
      parts.remainder[i] = is_finite ? bit_cast<u32>(remainder) : 0;
    }
    return parts;
  }
  static __forceinline__ A prepare_a(Vec<u32, 4> words) { return split(words); }
  static __forceinline__ B prepare_b(u32 low, u32 high) { return split<2>({low, high}); }

  static __forceinline__ void multiply(f32* sum, const A& a, const B& b) {
    Cores::multiply(sum, a.remainder, b.finite);
    Cores::multiply(sum, a.finite, b.remainder);
    Cores::multiply(sum, a.leading, b.leading);
  }
};

/// The same matmul in strict float32, and for types that a GPU's tensor cores lack. Each lane
/// collects the whole K of its two rows and two columns.
template <class T>
struct FloatUnits {
  using Line = Vec<u32, 8>;
  using A = Vec<Line, 2>;
  using B = Vec<Line, 2>;

  static __forceinline__ Line collect(u32 low, u32 high, int line) {
    return each_lane<8>([&](int i) { return shuffle(i < 4 ? low : high, 4 * line + i % 4); });
  }
  static __forceinline__ A prepare_a(Vec<u32, 4> words) {
    const int g = threadIdx.x % 32 / 4;
    return {collect(words[0], words[2], g), collect(words[1], words[3], g)};
  }
  static __forceinline__ B prepare_b(u32 low, u32 high) {
    const int t = threadIdx.x % 4;
    return {collect(low, high, 2 * t), collect(low, high, 2 * t + 1)};
  }

  static __forceinline__ void multiply(f32* sum, const A& a, const B& b) {
    using Elements = Packed<T, 32 / sizeof(T)>;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto row = bit_cast<Elements>(a[i / 2]), column = bit_cast<Elements>(b[i % 2]);
#pragma unroll
      for (int k = 0; k < 32 / sizeof(T); ++k) sum[i] += row[k] * column[k];
    }
  }
};

/// Adds to column fragments `j` and `j + 1` of each block's sums. `words` holds both fragments.
template <class Unit, int kBlocks, int kSums, class S>
__forceinline__ void multiply_pair(S (&sums)[kBlocks][kSums], int j,
                                   const Vec<typename Unit::A, kBlocks>& rows, Vec<u32, 4> words) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto columns = Unit::prepare_b(words[2 * half], words[2 * half + 1]);
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) Unit::multiply(&sums[i][4 * (j + half)], rows[i], columns);
  }
}
