// The primitives that every ONNX operator is lowered to. Each has one result.
//
// Operands of a primitive share their element type unless its comment says otherwise. float16 and
// bfloat16 are storage types: a back end computes on them in float32, and need round only where it
// stores a value or meets a cast.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/symbolic/dim.h"
#include "headrace/tensor.h"

namespace headrace::ir {

using Axes = std::vector<int>;

/// Element-wise operations. Integers wrap; `convert` (base/elements.h) defines `cast`.
enum class MapOp : uint8_t {
  // Of one operand of any type.
  cast,
  negate,
  abs,
  sign,
  bit_not,  ///< Logical on booleans, as are the other bit operations.
  // Of one float.
  floor,
  ceil,
  round,  ///< Ties to even.
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  gelu,
  gelu_tanh,
  to_e4m3,    ///< Gives the float8 encoding, from 0 to 255. It saturates, and ties go to even.
  from_e4m3,  ///< The reverse. What is no encoding gives NaN.
  is_nan,     ///< Gives a boolean.
  // Of two operands.
  add,
  subtract,
  multiply,
  divide,     ///< Integers truncate, and give 0 for a divisor of 0.
  remainder,  ///< Takes the sign of the dividend. Integers give 0 for a divisor of 0.
  power,      ///< Exact on integers, where a negative exponent truncates.
  minimum,    ///< Passes NaN on, as does `maximum`.
  maximum,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  ///< Shifting by the width or more shifts every bit out, as it does to the right.
  shift_right,
  equal,  ///< Gives a boolean, as do the next two.
  less,
  less_equal,
  // Of a boolean and two operands.
  select,
  /// Of float32 `x`, `scale` and an integral `zero_point`: `round(x / scale) + zero_point`,
  /// saturated to the result's int8 or uint8. NaN gives the lowest value, as in ONNX Runtime.
  quantize,
};

/// `minimum` and `maximum` pass NaN on. Over no elements, they give their identity.
enum class ReduceOp : uint8_t { sum, product, minimum, maximum };

enum class NormKind : uint8_t {
  softmax,
  log_softmax,
  standard,  ///< (x - mean) / sqrt(variance + epsilon)
  rms,       ///< x / sqrt(mean of squares + epsilon)
};

/// A window sliding over one to three spatial axes. Output position `o` and tap `t` read input
/// position `o * stride + t * dilation - pad`; positions outside the input contribute nothing.
struct Window {
  std::vector<int64_t> size;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<Dim> pads;  ///< Before each axis. The result's shape implies those after.

  Key key() const { return key_of(size, strides, dilations, pads); }
};

struct Input {
  int index;
};
class Storage;
/// `evaluate` gives its elements.
struct Constant {
  std::shared_ptr<Storage> storage;
  Key identity;
  bool is_weight = false;  ///< A large tensor of the file, and not one that lowering has made.
};
/// Integers that are known as Dims, in row-major order.
struct Sizes {
  std::vector<Dim> values;
};
/// The int64 vector 0, 1, 2...
struct Iota {};

/// Operands all have the result's shape.
struct Map {
  MapOp op;
};
/// `out[p] = data[p, index_0[p], ..., index_k[p]]`, with int64 indices of the result's shape.
/// A negative index counts from the end, and one out of range is an error.
struct Gather {};

// The views. They move no data where strides can express them.
struct Reshape {};
struct Permute {
  Axes order;
};
struct Slice {
  int axis;
  Dim start;
  int64_t step;
};
/// Repeats axes of constant size 1. The rank stays.
struct Broadcast {};

struct Concat {
  int axis;
};
/// Leaves `axis` with size 1.
struct Reduce {
  ReduceOp op;
  int axis;
};
/// The int64 position of the first or last `minimum` or `maximum` along `axis`, which is not empty
/// and is left with size 1. A NaN counts as either.
struct ArgReduce {
  ReduceOp op;
  int axis;
  bool takes_last;
};
/// The inclusive running reduction.
struct Scan {
  ReduceOp op;
  int axis;
};
/// Along the last axis.
struct Normalize {
  NormKind kind;
  double epsilon;
};
/// The int64 positions of the first elements along the last axis in stable sorted order, as many
/// as the result's shape says. NaN sorts as the largest value.
struct ArgSort {
  bool descending;
};
/// The int64 positions where a boolean vector is true. The result's size is their number.
struct Compact {};
/// `data [R, C]` with row `rows[u]` replaced by, or combined with, `updates[u]`, in order of `u`.
/// Operands: data, int64 rows [U] that are known to be in range, and updates [U, C].
struct Scatter {
  std::optional<ReduceOp> combine;
};

/// A KV cache `[B, H, L, D]` with new rows. Operands: `past [B, H, P, D]`, `fresh [B, H, S, D]`,
/// and int64 `starts [B]`, from 0 to P and at most L - S. Each sequence keeps its rows before its
/// start, and the fresh ones follow. Nothing may depend on the rows after those: they are zeros,
/// unless the result takes the place of `past`, which leaves them as they were. D is a constant.
struct Append {};

/// `[batch..., M, K] x [batch..., K, N]`. Of one type; or uint8 by int8, which gives int32; or,
/// if `Target::multiplies_e4m3`, encodings of float8 in uint8, which give float32.
struct MatMul {};
/// Floats `x [M, K]` times block-quantized weights `(q - zero point) * scale`. The other operands
/// are constant: the quantized values `q`, packed lowest bits first into uint8
/// `[N, blocks * block * bits / 8]`, then scales and zero points `[N, blocks]` of one float type.
/// `x` is not float64.
struct BlockMatMul {
  int bits;       ///< 4 or 8.
  int64_t block;  ///< Weights along K that share a scale; a multiple of 8.
  /// Whether a kernel may round `x` to int8, with a scale for each block or part of one.
  bool may_round_input = false;
  /// What each of the 16 values of 4 bits stands for in place of `q`. Usually empty.
  std::vector<float> levels = {};
  bool is_high_first = false;  ///< Whether a byte has its first 4 bits in its high half after all.

  Key key() const { return key_of(bits, block, may_round_input, levels, is_high_first); }
};
/// Each row times the matrices that it chooses, as an MoE's tokens choose experts. Operands:
/// `x [T, C or 1, K]`, int64 `choices [T, C]` that are known to be in range, and constant weights
/// `[E, N, K]`. The result is `[T, C, N]`. With a `format`, the weights are three operands as for
/// `BlockMatMul`, each with E as a first axis. `x` is not float64.
struct GroupedMatMul {
  std::optional<BlockMatMul> format;
};
/// NHWC: `x [N, spatial..., C]` and `weights [O, window..., C / groups]`. Of floats, or uint8 by
/// int8 as for `MatMul`. The padding is zeros, which are multiplied too. A depthwise kernel may
/// skip them, so lowering gives one padding only with weights that are known to be finite.
struct Conv {
  Window window;
  int64_t groups;
};
/// NHWC. `op` is `sum` or `maximum`.
struct Pool {
  ReduceOp op;
  Window window;
};

/// Along `axis`, result `o` is the sum over `t` of `weights[o, t] * x[positions[o, t]]`. Operands:
/// `x` of any type, int64 positions that are known to be in range, and weights of the result's
/// float32 or float64. A weight of zero leaves its element out, even if that is NaN.
struct Resample {
  int axis;
};
/// Interpolates NHWC floats `x [N, spatial..., C]` at `points [G, P, axes]`, giving `[G, P, C]`.
/// The points count pixels, in the type that `x` is computed in. Group `g` reads image `g`, or the
/// one that a third operand names: int64 `[G]`, known to be in range. ir/sampling.h has the
/// details.
struct Sample {
  enum class Filter : uint8_t { nearest, linear, cubic };
  enum class Padding : uint8_t { zeros, border, mirrors_on_centres, mirrors_on_edges };

  Filter filter;
  Padding padding;
  bool skips_zero_weights = false;
};
/// Pools regions of NHWC floats `x [N, H, W, C]` into `[R, rows, columns, C]`. The other operands
/// are `[R, 2, 3]`, of the type that `x` is computed in: for each axis, where the region starts,
/// the size of a bin and its number of samples; and the regions' images, as for `Sample`.
struct RegionPool {
  enum class Method : uint8_t {
    mean,            ///< Of bilinear samples.
    largest_corner,  ///< Of those samples' weighted pixels.
    largest_pixel,   ///< Of all that the bin touches.
  };
  static constexpr int64_t kAxisNumbers = 3;

  Method method;
};

/// The first bins of unscaled discrete Fourier transforms: `[1 or 2, rows, length]` gives
/// `[2, rows, bins]`. The first axis is real and imaginary parts, of float32 or float64. The length
/// is a constant within these limits; ir/fourier.h builds the others from such.
struct Fourier {
  static constexpr int64_t kLongest = 1024;
  static constexpr int kLargestFactor = 13;  ///< Of the prime ones.

  bool inverse;
};
/// As a `MatMul` of two float32 or float64 matrices, but it sums squared differences.
struct Distances {};
/// Of float64 `[B, N, N]`: the inverses, or else the determinants `[B]`.
struct Eliminate {
  bool inverts;
};

/// `softmax(logits) v`, giving `[B, S, H, Dv]`. Operands: `q [B, H, S, D]`, `k [B, H, L, D]`,
/// `v [B, H, L, Dv]`, then those of `bias`, `fill` and `sinks` that it has. The first two are
/// `[B, H, S, L]`, and broadcast views where they mask keys. The head sizes D and Dv are constants.
/// The type is not float64. With GQA, `k` and `v` have H / G heads, each serving G adjacent query
/// heads. G is a constant.
///
/// A logit is its `fill`, or where that is NaN or absent, `score + bias`, where the score is
/// `(q * query_scale) . k * scale`, perhaps soft-capped. So `fill` is a select, which hides any
/// score, and `bias` an addition, which passes a NaN on.
///
/// Every key's value is multiplied by its weight, as in a matmul: a NaN or an infinity in `v` makes
/// its column NaN even for a query that gives it no weight. A kernel may skip hidden keys only
/// where that changes nothing: see `skipping_limit` in ir/attention.h.
struct Attention {
  /// Hides from query `i` the keys after `i + offset`.
  struct Causal {
    Dim offset;   ///< Never negative.
    double fill;  ///< At most `kMildestFill`, and perhaps minus infinity.
    bool adds;    ///< Whether `fill` is added to a hidden score. If not, it replaces it.

    static constexpr double kMildestFill = -1e3;
  };

  /// Lengths as data. The last two operands are int64 `[B]`: the position of each sequence's first
  /// query, from -S to L, and its number of keys, from 0 to L. Keys past that number do not exist,
  /// and are never read. Those outside the band get no weight, whatever their scores, and a kernel
  /// may skip them: a NaN among their values may reach a query, or not.
  struct Band {
    /// How many keys a query sees on either side of its own position; all if not set.
    std::optional<int64_t> before;
    std::optional<int64_t> after;

    static constexpr int64_t kWidest = 1 << 30;
  };

  /// The rows whose weights are all zero, in place of a softmax of NaN.
  enum class ZeroRows : uint8_t {
    none,
    undefined,  ///< All such rows, whatever the cause.
    masked,     ///< Those whose bias is minus infinity throughout the band. There is no `fill`.
  };

  double scale = 1;
  /// A power of two, at most 1, so it changes nothing but whether `q . k` overflows.
  double query_scale = 1;
  /// Unless it is 0, a score `x` becomes `softcap * tanh(x / softcap)`.
  double softcap = 0;
  bool has_bias = false;
  bool has_fill = false;
  /// `[H]`: one more logit for each head, which takes its share of the weight and gives nothing.
  bool has_sinks = false;
  /// Only with no bias, fill, sinks, band or packed sequences.
  std::optional<Causal> causal = std::nullopt;
  /// Only with no fill or packed sequences. A query that sees no key needs `ZeroRows::masked`.
  std::optional<Band> band = std::nullopt;
  ZeroRows zero_rows = ZeroRows::none;
  /// If set, B is 1, and queries and keys alike are sequences of at most this length, laid end to
  /// end, to which the others' keys do not exist. The last operand is then an int64 vector of where
  /// each starts, and where the last ends.
  std::optional<Dim> longest_sequence = std::nullopt;

  static constexpr int kBiasOperand = 3;
  int fill_operand() const { return kBiasOperand + (has_bias ? 1 : 0); }
  int sinks_operand() const { return fill_operand() + (has_fill ? 1 : 0); }
  /// Of packed sequences, or of a band's queries.
  int starts_operand() const { return sinks_operand() + (has_sinks ? 1 : 0); }
  int lengths_operand() const { return starts_operand() + 1; }
};

/// What a recurrent cell applies to a gate. The formulas are in ir/activation.h.
struct Activation {
  enum class Kind : uint8_t {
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

  Kind kind = Kind::tanh;
  float alpha = 0;
  float beta = 0;

  Key key() const { return key_of(kind, alpha, beta); }
};

/// ONNX's RNN, GRU and LSTM over T steps and D directions, with gates in its order. The result is
/// `[T + S, D, B, H]`: each step's hidden state, then the final state. Operands:
///
/// | `[T, B, D, G * H]` | the input's share of the G gates, with their biases |
/// | `[D, G * H, H]` | the recurrent weights |
/// | `[D, P, H]` | an LSTM's three peepholes; else a bias on the last gate's recurrent matmul |
/// | `[S, D, B, H]` | the initial hidden state, and an LSTM's cell |
/// | int64 `[B]` | optionally, lengths of 0 to T. Later steps give zeros and keep the state. |
///
/// D and H are constants.
struct Recurrent {
  enum class Cell : uint8_t {
    plain,
    gru,              ///< The reset gate scales the state.
    gru_reset_after,  ///< The reset gate scales the matmul of state and weights.
    lstm,
    lstm_coupled,  ///< The forget gate is one minus the input gate.
  };

  Cell cell;
  std::array<Activation, 3> activations;
  float clip;     ///< The bound on each gate before its activation; may be infinite.
  bool backward;  ///< Of the first direction. A second one always runs backward.

  bool is_lstm() const { return cell >= Cell::lstm; }
  int gates() const { return is_lstm() ? 4 : cell == Cell::plain ? 1 : 3; }
  int states() const { return is_lstm() ? 2 : 1; }
};

/// For each head, and each of T tokens: `S = decay * S`, `S += k (rate * (v - S^T k))^T` (or just
/// `k v^T`), and `q^T S`. Float32 operands: `q [B, H, T, G, K]`, `k` and `decay [B, H, T, K]`,
/// `v [B, H, T, V]`, the initial `S [B, H, K, V]` and optionally `rate [B, H, T]`. K is a constant.
/// The result is `[B, H, rows, V]`: T * G outputs, the final state, and perhaps each token's state.
struct LinearAttention {
  bool keeps_states;
};

using Primitive =
    std::variant<Input, Constant, Sizes, Iota, Map, Gather, Reshape, Permute, Slice, Broadcast,
                 Concat, Reduce, ArgReduce, Scan, Normalize, ArgSort, Compact, Scatter, Append,
                 MatMul, BlockMatMul, GroupedMatMul, Conv, Pool, Resample, Sample, RegionPool,
                 Fourier, Distances, Eliminate, Attention, Recurrent, LinearAttention>;

int arity(MapOp op);
bool needs_floats(MapOp op);
bool gives_boolean(MapOp op);
MapOp as_map(ReduceOp op);

Key key_of_primitive(const Primitive& primitive);

/// Whether every Dim among the primitive's attributes is constant.
bool has_constant_attributes(const Primitive& primitive);

std::string to_string(MapOp op);
std::string to_string(const Primitive& primitive);

}  // namespace headrace::ir
