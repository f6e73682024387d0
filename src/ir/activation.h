// What each activation of a recurrent cell means.
#pragma once

#include <algorithm>
#include <cmath>

#include "ir/primitive.h"

namespace headrace::ir {

template <class T>
T activate(const Activation& activation, T x) {
  using enum Activation::Kind;
  const T alpha = activation.alpha, beta = activation.beta;
  switch (activation.kind) {
    case sigmoid: return 1 / (1 + std::exp(-x));
    case tanh: return std::tanh(x);
    case relu: return x < 0 ? 0 : x;
    case affine: return alpha * x + beta;
    case leaky_relu: return x < 0 ? alpha * x : x;
    case thresholded_relu: return x <= alpha ? 0 : x;
    case scaled_tanh: return alpha * std::tanh(beta * x);
    case hard_sigmoid: return std::clamp<T>(alpha * x + beta, 0, 1);
    case elu: return x < 0 ? alpha * std::expm1(x) : x;
    case softsign: return x / (1 + std::abs(x));
    case softplus: break;
  }
  return (x < 0 ? 0 : x) + std::log1p(std::exp(-std::abs(x)));
}

/// An LSTM without peepholes has zeros for them, which must not turn an infinite cell into NaN.
template <class T>
T through_peephole(T peephole, T cell) {
  return peephole * (peephole == 0 ? 0 : cell);
}

}  // namespace headrace::ir
