// The primitives that carry a state through time, each in one launch.
#pragma once

#include "rows.cuh"

// In the order of ir::Activation::Kind and ir::Recurrent::Cell.
enum class ActivationKind {
  sigmoid,
  tanh,
  relu,
  affine,
  leaky_relu,
  thresholded_relu,
  scaled_tanh,
  hard_sigmoid,
  elu,
  softsign,
  softplus,
};
enum class Cell { plain, gru, gru_reset_after, lstm, lstm_coupled };

struct Activation {
  ActivationKind kind;
  f32 alpha, beta;

  template <class T>
  __forceinline__ T operator()(T x) const {
    switch (kind) {
      case ActivationKind::sigmoid: return op::sigmoid(x);
      case ActivationKind::tanh: return op::tanh(x);
      case ActivationKind::relu: return x < 0 ? 0 : x;
      case ActivationKind::affine: return alpha * x + beta;
      case ActivationKind::leaky_relu: return x < 0 ? alpha * x : x;
      case ActivationKind::thresholded_relu: return x <= alpha ? 0 : x;
      case ActivationKind::scaled_tanh: return alpha * op::tanh(beta * x);
      case ActivationKind::hard_sigmoid:
        return op::minimum(op::maximum(alpha * x + beta, T(0)), T(1));
      case ActivationKind::elu: return x < 0 ? alpha * op::expm1(x) : x;
      case ActivationKind::softsign: return x / (1 + op::abs(x));
      default: return (x < 0 ? 0 : x) + op::log1p(op::exp(-op::abs(x)));
    }
  }
};

template <class T>
__forceinline__ T sum_in_warp(T term) {
  return combine_in_team<32>(term, [](T a, T b) { return a + b; });
}

/// A cluster of blocks takes `kRows` sequences in one direction, and a warp a unit at a time: its
/// lanes share the dot products, and then lane r does the gates of sequence r. Each block keeps the
/// weights of its units in shared memory if they fit, and states pass through the workspace.
template <class Problem>
class Recurrence {
 public:
  __forceinline__ Recurrence(Problem problem, char* shared) : problem_(problem) {
    Index group = blockIdx.x;
    first_unit_ = peel(group, kCluster) * kUnits;
    direction_ = peel(group, Problem::kDirections);
    first_row_ = group * kRows;
    row_ = min(first_row_ + lane(), problem.batch() - 1);
    owns_row_ = lane() < kRows && first_row_ + lane() < problem.batch();
    length_ = problem.steps();
    if constexpr (Problem::kHasLengths) length_ = problem.lengths()[row_];
    weights_ = problem.weights() + (direction_ * kGates * kSize + first_unit_) * kSize;
    if constexpr (Problem::kStaged) stage_weights(reinterpret_cast<T*>(shared));
  }

  __forceinline__ void run() const {
    each_owned_unit([&](Index unit) {
      slab(0)[at(unit)] = widen(problem_.initial()[at(unit)]);
      if (kIsLstm) slab(kKept)[at(unit)] = widen(problem_.initial()[slab_size() + at(unit)]);
    });
    for (Index step = 0; step < problem_.steps(); ++step) {
      synchronise();
      if constexpr (kCell == Cell::gru) {
        each_unit([&](Index unit) { reset_state(step, unit); });
        synchronise();
      }
      each_unit([&](Index unit) { advance(step, unit); });
    }
    each_owned_unit([&](Index unit) {
      output(problem_.steps(), unit, slab(problem_.steps() % 2)[at(unit)]);
      if (kIsLstm) output(problem_.steps() + 1, unit, slab(kKept)[at(unit)]);
    });
  }

 private:
  using T = typename Problem::T;
  using Real = Wide<T>;
  static constexpr Cell kCell = Cell(Problem::kCell);
  static constexpr bool kIsLstm = kCell >= Cell::lstm;
  static constexpr int kGates = Problem::kGates, kRows = Problem::kRows, kWidth = Problem::kWidth;
  static constexpr int kCluster = Problem::kCluster;
  static constexpr Index kSize = Problem::kSize, kUnits = ceil_div(kSize, kCluster);
  static constexpr Index kGateStride = (Problem::kStaged ? kUnits : kSize) * kSize;
  /// The workspace's slabs, after two hidden states that alternate: an LSTM's cell or a GRU's
  /// update gate, and a GRU's state after its reset.
  static constexpr int kKept = 2, kReset = 3;

  static __forceinline__ int lane() { return threadIdx.x % 32; }
  __forceinline__ Index own_units() const { return min(kUnits, kSize - first_unit_); }
  __forceinline__ Index slab_size() const {
    return Problem::kDirections * problem_.batch() * kSize;
  }
  __forceinline__ Real* slab(Index i) const { return problem_.workspace() + i * slab_size(); }
  __forceinline__ Index start_of(Index row) const {
    return (direction_ * problem_.batch() + row) * kSize;
  }
  __forceinline__ Index at(Index unit) const { return start_of(row_) + unit; }

  __forceinline__ void stage_weights(T* staged) {
    for (int gate = 0; gate < kGates; ++gate) {
#pragma unroll 4
      for (Index i = threadIdx.x; i < own_units() * kSize; i += blockDim.x) {
        staged[gate * kGateStride + i] = weights_[gate * kSize * kSize + i];
      }
    }
    weights_ = staged;
  }

  static __forceinline__ void synchronise() {
    if constexpr (kCluster > 1) {
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    } else {
      __syncthreads();
    }
  }

  template <class Visit>
  __forceinline__ void each_unit(Visit visit) const {
    for (Index i = threadIdx.x / 32; i < own_units(); i += blockDim.x / 32) visit(first_unit_ + i);
  }

  template <class Visit>
  __forceinline__ void each_owned_unit(Visit visit) const {
    if (owns_row_) each_unit(visit);
  }

  __forceinline__ Index time_at(Index step) const {
    const bool backward = Problem::kBackward || direction_ > 0;
    return backward && step < length_ ? length_ - 1 - step : step;
  }

  __forceinline__ auto inputs(Index step, Index unit) const {
    const Index line =
        (time_at(step) * problem_.batch() + row_) * Problem::kDirections + direction_;
    return each_lane<kGates>(
        [&](int gate) { return widen(problem_.input()[(line * kGates + gate) * kSize + unit]); });
  }

  __forceinline__ Real vector(int which, Index unit) const {
    return widen(problem_.vectors()[(direction_ * (kIsLstm ? 3 : 1) + which) * kSize + unit]);
  }

  __forceinline__ void output(Index time, Index unit, Real value) const {
    problem_.output()[time * slab_size() + at(unit)] = narrow<T>(value);
  }

  __forceinline__ Real activated(Activation activation, Real x) const {
    const Real clip = problem_.clip();
    return activation(op::minimum(op::maximum(x, -clip), clip));
  }

  /// `state` times the weights of `kCount` gates of a unit, for the lane's own sequence.
  template <int kCount>
  __forceinline__ Vec<Real, kCount> gemv(const Real* state, int first_gate, Index unit) const {
    const T* line = weights_ + first_gate * kGateStride + (unit - first_unit_) * kSize;
    Real sums[kRows][kCount] = {};
#pragma unroll(kRows == 1 ? 8 / kWidth : (kWidth == 1 ? 2 : 1))
    for (Index k = lane() * kWidth; k < kSize; k += 32 * kWidth) {
      const auto w =
          each_lane<kCount>([&](int g) { return load<kWidth>(line + g * kGateStride + k); });
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const auto x =
            load<kWidth>(state + start_of(min(first_row_ + r, problem_.batch() - 1)) + k);
#pragma unroll
        for (int at = 0; at < kCount * kWidth; ++at)
          sums[r][at / kWidth] += x[at % kWidth] * w[at / kWidth][at % kWidth];
      }
    }
    // In the first rounds a lane hands over half of its sequences, until only its own is left.
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const bool is_upper = (lane() & distance) != 0;
#pragma unroll
      for (int r = 0; r < kRows; r += 2 * distance) {
#pragma unroll
        for (int g = 0; g < kCount; ++g) {
          const Real lower = sums[r][g], upper = sums[distance < kRows ? r + distance : r][g];
          sums[r][g] =
              (is_upper ? upper : lower) + shuffle(is_upper ? lower : upper, lane() ^ distance);
        }
      }
    }
    return each_lane<kCount>([&](int g) { return sums[0][g]; });
  }

  __forceinline__ void reset_state(Index step, Index unit) const {
    const auto x = inputs(step, unit);
    const Real before = slab(step % 2)[at(unit)];
    const auto sums = gemv<2>(slab(step % 2), 0, unit);
    if (!owns_row_) return;
    slab(kKept)[at(unit)] = activated(problem_.f(), x[0] + sums[0]);
    slab(kReset)[at(unit)] = activated(problem_.f(), x[1] + sums[1]) * before;
  }

  __forceinline__ void advance(Index step, Index unit) const {
    constexpr bool kIsReset = kCell == Cell::gru;
    const auto x = inputs(step, unit);
    const auto v = each_lane<(kIsLstm ? 3 : 1)>([&](int which) { return vector(which, unit); });
    const Real before = slab(step % 2)[at(unit)];
    Real kept = (kIsLstm || kIsReset) && owns_row_ ? slab(kKept)[at(unit)] : 0;
    const auto sums =
        gemv<(kIsReset ? 1 : kGates)>(slab(kIsReset ? kReset : step % 2), kIsReset ? 2 : 0, unit);
    if (!owns_row_) return;
    const bool has_ended = step >= length_;
    const auto gate = [&](int g, Real more) {
      return activated(problem_.f(), x[g] + sums[g] + more);
    };
    Real hidden;
    if constexpr (kIsLstm) {
      // A cell without peepholes has zeros for them, which must not turn an infinity into NaN.
      const auto peeping = [&](int g) { return gate(g, v[g] == 0 ? Real(0) : v[g] * kept); };
      const Real admit = peeping(0);
      const Real keep = kCell == Cell::lstm_coupled ? 1 - admit : peeping(2);
      kept = keep * kept + admit * activated(problem_.g(), x[3] + sums[3]);
      hidden = peeping(1) * problem_.h()(kept);
      if (!has_ended) slab(kKept)[at(unit)] = kept;
    } else if constexpr (kCell == Cell::plain) {
      hidden = gate(0, v[0]);
    } else {
      Real recalled = sums[kIsReset ? 0 : 2] + v[0];
      if constexpr (!kIsReset) {
        kept = gate(0, 0);
        recalled *= gate(1, 0);
      }
      hidden = (1 - kept) * activated(problem_.g(), x[2] + recalled) + kept * before;
    }
    slab((step + 1) % 2)[at(unit)] = has_ended ? before : hidden;
    output(time_at(step), unit, has_ended ? 0 : hidden);
  }

  Problem problem_;
  const T* weights_;
  Index first_unit_, direction_, first_row_, row_, length_;
  bool owns_row_;
};

template <class Problem>
__forceinline__ void recurrent(Problem problem) {
  extern __shared__ __align__(128) char shared[];
  wait_for_previous_kernel();
  Recurrence<Problem>(problem, shared).run();
}

/// The columns of a head's state never meet, so a warp holds one in its registers.
template <class Problem>
__forceinline__ void linear_attention(Problem problem) {
  constexpr int kHeadSize = Problem::kHeadSize, kHeld = ceil_div(kHeadSize, 32);
  wait_for_previous_kernel();
  const Index width = problem.width(), tokens = problem.tokens(), group = problem.group();
  const int lane = threadIdx.x % 32;
  Index head = row_of_team<32>();
  const Index column = peel(head, width);
  if (head >= problem.heads()) return;

  const auto share_of = [&](const f32* line, Index stride = 1) {
    return each_lane<kHeld>(
        [&](int i) { return lane + 32 * i < kHeadSize ? line[(lane + 32 * i) * stride] : 0.0F; });
  };
  auto state = share_of(problem.initial() + head * kHeadSize * width + column, width);
  f32* output = problem.output() + head * problem.rows() * width + column;
  const auto dot = [&](const Vec<f32, kHeld>& x) {
    f32 sum = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) sum += lane + 32 * i < kHeadSize ? x[i] * state[i] : 0;
    return sum_in_warp(sum);
  };
  const auto store_state = [&](Index slot) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const Index row = tokens * group + slot * kHeadSize + lane + 32 * i;
      if (lane + 32 * i < kHeadSize) output[row * width] = state[i];
    }
  };
  for (Index t = 0, token = head * tokens; t < tokens; ++t, ++token) {
    const auto key = share_of(problem.keys() + token * kHeadSize);
    const auto decay = share_of(problem.decays() + token * kHeadSize);
    f32 update = problem.values()[token * width + column];
    state = each_lane<kHeld>([&](int i) { return state[i] * decay[i]; });
    if constexpr (Problem::kCorrects) update = problem.rates()[token] * (update - dot(key));
    state = each_lane<kHeld>([&](int i) { return state[i] + key[i] * update; });
    for (Index g = 0; g < group; ++g) {
      const f32 result = dot(share_of(problem.queries() + (token * group + g) * kHeadSize));
      if (lane == 0) output[(t * group + g) * width] = result;
    }
    if constexpr (Problem::kKeepsStates) store_state(1 + t);
  }
  store_state(0);
}
