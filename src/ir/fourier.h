#pragma once

#include <cstdint>
#include <vector>

#include "ir/value.h"

namespace headrace::ir {

/// The factors that a `Fourier` of `length` is split by: fours, and then primes.
std::vector<int> fourier_radices(int64_t length);

/// The discrete Fourier transform along the last axis, unscaled and of any length. `x` is
/// `[1 or 2, rows, samples]` of float32 or float64: real parts, and perhaps imaginary ones. It is
/// cut or padded with zeros to `length`. The result is `[2, rows, bins]`, the first of the bins.
///
/// A length that is not constant leaves a guard on the power of two above it.
Value fourier(const Value& x, const Dim& length, const Dim& bins, bool inverse);

}  // namespace headrace::ir
