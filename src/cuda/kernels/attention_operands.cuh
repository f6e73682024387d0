// What the attention kernels share. `ir::Attention` says what they compute.
#pragma once

#include "ops.cuh"

/// How a bias or a fill varies.
enum class TermKind { none, by_key, full };
enum class ZeroRows { none, undefined, masked };

/// The queries and keys of one sequence: a whole entry of the batch, or a stretch of the only one.
struct AttendedSequence {
  Index batch, start, queries, keys;
  Index position = 0;  ///< Of its first query among the keys, if there is a band.

  /// Reads what an earlier kernel may have written.
  template <class Problem>
  static __forceinline__ AttendedSequence at(const Problem& problem, Index index) {
    if constexpr (Problem::kPacked) {
      const Index start = problem.starts()[index], length = problem.starts()[index + 1] - start;
      return {0, start, length, length};
    } else if constexpr (Problem::kBand) {
      return {index, 0, problem.queries(), Index(problem.lengths()[index]),
              Index(problem.starts()[index])};
    } else {
      return {index, 0, problem.queries(), problem.keys()};
    }
  }

  /// The first key in the band of `query`.
  template <class Problem>
  __forceinline__ Index first_key(Index query) const {
    if constexpr (Problem::kKeysBefore < 0) return 0;
    return max(position + query - Problem::kKeysBefore, Index(0));
  }

  template <class Problem>
  __forceinline__ Index end_key(Index query) const {
    if constexpr (Problem::kKeysAfter < 0) return keys;
    return max(position + query + 1 + min(Problem::kKeysAfter, keys - position - query - 1),
               Index(0));
  }

  template <class Problem>
  __forceinline__ bool is_in_band(Index query, Index key) const {
    return key >= first_key<Problem>(query) && key < end_key<Problem>(query);
  }

  template <class Source>
  __forceinline__ auto line(const Source& source, Index head, Index index) const {
    return source.data() + batch * source.batch_stride() +
           head / Source::kGqaGroup * source.head_stride() + (start + index) * source.line_stride();
  }

  template <class Term>
  __forceinline__ auto term_address(const Term& source, Index head, Index query, Index key) const {
    return line(source, head, query) + (start + key) * source.key_stride();
  }

  template <class Term>
  __forceinline__ f32 term(const Term& source, Index head, Index query, Index key) const {
    return widen(*term_address(source, head, query, key));
  }

  /// Whether the terms of `count` keys from `key` on exist, and can be loaded `kWidth` at a time.
  template <int kWidth, class Term>
  __forceinline__ bool has_term_vectors(const Term& source, Index head, Index query, Index key,
                                        int count) const {
    const auto* first = term_address(source, head, query, key);
    return source.key_stride() == 1 && key >= 0 && key + count <= keys &&
           u64(first) % (kWidth * sizeof *first) == 0;
  }

  template <class Problem>
  __forceinline__ auto output(const Problem& problem, Index head, Index query) const {
    const Index row = batch * problem.queries() + start + query;
    return problem.output() + (row * problem.heads() + head) * Problem::kValueHeadSize;
  }
};

/// `q . k`, scaled and perhaps soft-capped.
template <class Problem>
__forceinline__ f32 score_of(const Problem& problem, f32 dot) {
  if constexpr (!Problem::kSoftCaps) {
    return dot * problem.scale();
  } else if constexpr (kIsHalf<typename Problem::T>) {
    // tanh x is 2 sigmoid(2x) - 1, to within 1e-7.
    const f32 sigmoid = op::sigmoid(dot * (2 * problem.scale() / problem.softcap()));
    return sigmoid * (2 * problem.softcap()) - problem.softcap();
  } else {
    return op::tanh(dot * (problem.scale() / problem.softcap())) * problem.softcap();
  }
}

/// The logit that an online softmax has seen before its first key.
template <class Problem>
__forceinline__ f32 sink_of(const Problem& problem, Index head) {
  if constexpr (Problem::kSinks) return widen(problem.sinks()[head]);
  return -infinity();
}

/// The fill that leaves a score as it is.
__forceinline__ f32 no_fill() { return bit_cast<f32>(0x7fc00000); }

__forceinline__ f32 filled(f32 score, f32 fill) { return fill != fill ? score : fill; }

/// The logit of a key that the causal mask hides.
template <class Problem>
__forceinline__ f32 hidden_logit(const Problem& problem, f32 score) {
  return Problem::kAddsCausalFill ? score + problem.causal_fill() : problem.causal_fill();
}

/// The bias and the fill of one score.
struct KeyTerms {
  f32 bias, fill;

  /// Only those of the kind `kOnly`, unless that is `none`.
  template <class Problem, TermKind kOnly = TermKind::none, class Bias, class Fill>
  static __forceinline__ KeyTerms of(const AttendedSequence& sequence, const Bias& bias,
                                     const Fill& fill, Index head, Index query, Index key) {
    constexpr auto is_read = [](TermKind kind) {
      return kOnly == TermKind::none ? kind != TermKind::none : kind == kOnly;
    };
    KeyTerms terms{0, no_fill()};
    if constexpr (is_read(Problem::kBias)) terms.bias = sequence.term(bias, head, query, key);
    if constexpr (is_read(Problem::kFill)) terms.fill = sequence.term(fill, head, query, key);
    return terms;
  }

  /// For any key: one outside the band, or the sequence, is hidden.
  template <class Problem, class Bias, class Fill>
  static __forceinline__ KeyTerms at(const AttendedSequence& sequence, const Bias& bias,
                                     const Fill& fill, Index head, Index query, Index key) {
    if (!sequence.is_in_band<Problem>(query, key)) return {-infinity(), -infinity()};
    return of<Problem>(sequence, bias, fill, head, query, key);
  }

  __forceinline__ bool is_plain() const { return bias == 0 && fill != fill; }

  template <class Problem>
  __forceinline__ f32 logit(const Problem& problem, f32 dot, Index query, Index key) const {
    const f32 score = score_of(problem, dot) + bias;
    const bool is_later = Problem::kCausal && key > query + problem.causal_offset();
    return filled(is_later ? hidden_logit(problem, score) : score, fill);
  }
};

/// What the row maximum weighs before the division. Values are summed first, so all the weights
/// together must stay under 1. As a power of two it changes no rounding. Float16 cannot overflow.
template <class T>
__forceinline__ f32 unit_weight(Index keys) {
  constexpr int kExponentBias = 127, kMantissaBits = 23;
  if constexpr (kSame<T, f16>) return 1;
  return bit_cast<f32>((kExponentBias - (64 - __clzll(keys))) << kMantissaBits);
}

/// What an online softmax subtracts from its logits, which is finite while no key is visible.
__forceinline__ f32 base_for(f32 maximum) { return maximum == -infinity() ? 0 : maximum; }

/// The factor that moves sums from one row maximum to a higher base. A NaN is left to show in the
/// total alone, so that the sums also serve a row that is zeroed.
__forceinline__ f32 decay_between(f32 maximum, f32 base) {
  return fmaxf(op::fast_exp2((maximum - base) * op::kLog2E), 0.0F);
}

/// The total that an online softmax starts from, when its maximum starts from `sink`.
__forceinline__ f32 weight_of_sink(f32 sink, f32 unit) {
  return op::fast_exp2(sink - base_for(sink)) * unit;
}

/// Whether all of a row's weights are zero. `total` is its sum of exponentials, and `is_open` says
/// whether any of its bias is not minus infinity.
template <class Problem>
__forceinline__ bool weighs_nothing(const Problem& problem, f32 total, bool is_open) {
  if (problem.keys() == 0) return true;
  if constexpr (Problem::kZeroRows == ZeroRows::undefined) return !(total > 0);
  return Problem::kZeroRows == ZeroRows::masked && !is_open;
}
