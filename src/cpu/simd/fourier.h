// Stockham's FFT, with a transform in each lane. Its passes leave the results in order.
#pragma once

#include <utility>

#include "cpu/simd/pack.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

template <class T>
struct ComplexPack {
  Pack<T> re;
  Pack<T> im;

  static HWY_INLINE ComplexPack at(const T* data, int64_t index) {
    const T* place = data + 2 * index * kPackLanes<T>;
    return {load_pack(place), load_pack(place + kPackLanes<T>)};
  }
  HWY_INLINE void put(T* data, int64_t index) const {
    T* place = data + 2 * index * kPackLanes<T>;
    store_pack(re, place);
    store_pack(im, place + kPackLanes<T>);
  }

  HWY_INLINE ComplexPack operator+(const ComplexPack& z) const { return {re + z.re, im + z.im}; }
  HWY_INLINE ComplexPack operator-(const ComplexPack& z) const { return {re - z.re, im - z.im}; }
  HWY_INLINE ComplexPack times(const T* z) const {
    return {re * z[0] - im * z[1], re * z[1] + im * z[0]};
  }
};

/// Splits each of `stride` interleaved transforms into `radix` shorter ones. `Radix` is that, or 0
/// for one that has no code of its own.
template <int Radix, class T>
HWY_FLATTEN void fourier_pass(int64_t given_radix, int64_t length, int64_t stride, const T* roots,
                              const T* x, T* y) {
  using Complex = ComplexPack<T>;
  const int64_t radix = Radix == 0 ? given_radix : Radix;
  const int64_t apart = length / radix;
  const auto root = [=](int64_t power) { return roots + 2 * power; };
  for (int64_t first = 0; first < apart; first += stride) {
    for (int64_t q = 0; q < stride; ++q) {
      const auto in = [&](int64_t j) { return Complex::at(x, first + q + j * apart); };
      // Even a turn by nothing is multiplied, so that a NaN in either part reaches both.
      const auto out = [&](int64_t k, const Complex& z) {
        z.times(root(first * k)).put(y, first * radix + k * stride + q);
      };
      if constexpr (Radix == 2) {
        out(0, in(0) + in(1));
        out(1, in(0) - in(1));
      } else if constexpr (Radix == 4) {
        const Complex evens = in(0) + in(2), odds = in(1) + in(3);
        const Complex even_gap = in(0) - in(2), odd_gap = in(1) - in(3);
        const T quarter_turn = root(apart)[1];
        const Complex turned{odd_gap.im * -quarter_turn, odd_gap.re * quarter_turn};
        out(0, evens + odds);
        out(1, even_gap + turned);
        out(2, evens - odds);
        out(3, even_gap - turned);
      } else {
        HEADRACE_UNROLL
        for (int64_t k = 0; k < radix; ++k) {
          Complex sum = in(0);
          HEADRACE_UNROLL
          for (int64_t j = 1; j < radix; ++j)
            sum = sum + (k == 0 ? in(j) : in(j).times(root(j * k % radix * apart)));
          out(k, sum);
        }
      }
    }
  }
}

template <class T>
const void* fourier_of(const FourierBatch& batch) {
  int64_t length = 1;
  for (const int radix : batch.radices) length *= radix;
  T *x = static_cast<T*>(batch.data), *y = static_cast<T*>(batch.spare);
  int64_t stride = 1;
  for (const int radix : batch.radices) {
    auto pass = fourier_pass<0, T>;
    if (radix == 2) pass = fourier_pass<2, T>;
    if (radix == 3) pass = fourier_pass<3, T>;
    if (radix == 4) pass = fourier_pass<4, T>;
    if (radix == 5) pass = fourier_pass<5, T>;
    pass(radix, length, stride, static_cast<const T*>(batch.roots), x, y);
    stride *= radix;
    std::swap(x, y);
  }
  return x;
}

inline const void* fourier(DType dtype, const FourierBatch& batch) {
  return dtype == DType::f64 ? fourier_of<double>(batch) : fourier_of<float>(batch);
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
