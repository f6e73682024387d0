// What the passes make of a graph, and all that a back end sees: fused steps on strided buffers,
// with sizes still symbolic.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ir/layout.h"
#include "ir/value.h"

namespace headrace::ir {

/// Dense memory. Several steps may each write a part of it.
struct Buffer {
  enum class Kind : uint8_t { input, output, constant, scratch };

  Kind kind;
  /// What it holds. `evaluate` gives the elements of a constant.
  Value value;
  /// Which input or output of the Program it is.
  int slot = -1;
};

/// A strided view that a step reads.
struct Operand {
  /// In place of a buffer: each element is its own int64 address. Iotas and sizes are read so.
  static constexpr int kAddresses = -1;

  int buffer;
  Layout layout;
  /// What the view shows. If this is constant, a back end may keep it in any form it likes.
  Value value;

  DType dtype() const { return buffer == kAddresses ? DType::i64 : value.dtype(); }
};

/// One value of a `Formula`.
struct Instruction {
  enum class Kind : uint8_t {
    result,   ///< The result of the step's primitive at this position, not yet rounded.
    literal,  ///< `real` if the type is a float, otherwise `integer`.
    load,     ///< The element of `operand` at this position.
    gather,   ///< As `load`, but `operand` has further axes, which `arguments` index.
    map,      ///< `op` of `arguments`.
  };

  Kind kind;
  DType dtype;
  MapOp op = MapOp::cast;
  std::vector<int> arguments = {};  ///< Earlier instructions.
  int operand = -1;
  double real = 0;
  int64_t integer = 0;
  std::string origin = {};  ///< The node that a gather names when an index is out of range.
};

/// Fused element-wise work. Its value is that of the last instruction.
///
/// Positions are those of `shape`: rows, which may span several axes, then one axis of columns.
/// The layout of each operand that it reads begins with that shape.
struct Formula {
  Shape shape;
  std::vector<Instruction> instructions;

  /// Whether the result passes through unchanged.
  bool is_identity() const {
    return instructions.size() == 1 && instructions[0].kind == Instruction::Kind::result;
  }
};

/// A strided view that a step writes, each element once. Its last axis is dense, or has size 1.
struct Output {
  int buffer;
  Layout layout;
  Value value;  ///< What the view then shows.
  /// Declared aliasing: the operands whose place this may take, element for element, because the
  /// kernel has read each element of those before it writes that of the output. `Append` and
  /// `Scatter` notice when it has, and then touch only the rows that change.
  std::vector<int> may_overwrite = {};
};

struct Step;

/// An earlier step whose whole result only this one reads. With sizes at which that pays, a back
/// end may do its work inside this step's kernel, and launch nothing for it.
struct Producer {
  int index;  ///< Among the Program's steps.
  std::shared_ptr<const Step> step;
};

/// One kernel. Its outputs overlap nothing that it reads, except as they declare.
///
/// | Primitive | Reads | Epilogue's columns |
/// |---|---|---|
/// | `Map` | nothing: the epilogue is the whole step | any |
/// | `Reduce` | the prologue, whose columns are the reduced axis | one, and the same rows |
/// | `Normalize` | the prologue | the prologue's, and the same rows |
/// | `MatMul`, `Distances` | operands 0 and 1, with any strides | N |
/// | `BlockMatMul` | operand 0, with any strides, and the constants | N |
/// | `Conv`, `Pool` | pixels with a `row_stride`; weights, dense or constant | channels |
/// | `Resample`, `RegionPool` | their operands, dense | the last axis |
/// | `Sample` | the same, but up to 4 channels may have any strides | channels |
/// | `Attention` | operands 0 to 2, with dense rows; bias and fill, with any strides | none |
/// | `Append` | operands 0 and 1, with dense rows | none |
/// | `Concat` | the parts that are not in place already, with any strides | none |
/// | The others | their operands, dense | none |
///
/// An epilogue writes one output, whose layout has its shape. Where the table says none, the
/// epilogue is the identity and the output is dense; but `Concat` copies each operand to an output
/// of its own. A primitive's own operands are never `kAddresses`. Some may be of another float
/// type, if `Target::converts_operand` allows.
///
/// If `Target::attention_appends`, an `Attention` step may do the two `Append`s that give its keys
/// and values. Operands 1 and 2 are then their pasts, the two after the primitive's own their
/// fresh rows, and outputs 1 and 2 their results.
struct Step {
  /// The primitive with its attributes, type and shape.
  Value core;
  /// The primitive's own operands, then those of the formulas, then the producers'.
  std::vector<Operand> operands;
  Formula prologue;
  Formula epilogue;
  std::vector<Output> outputs = {};
  std::vector<Producer> producers = {};

  const Primitive& primitive() const { return core.primitive(); }
  /// Whether it is a matmul or a convolution of uint8 by int8.
  bool multiplies_int8() const;
  /// Whether it is a matmul of float8 by float8.
  bool multiplies_e4m3() const;
  /// Whether it is a float matmul of rows by constant weights.
  bool is_projection() const;
  /// Whether it is a matmul whose epilogue makes one column of each two, as a gated MLP's does. The
  /// `integer` of a `result` then says which of the two it is.
  bool pairs_columns() const;
  /// Whether it is an attention that also appends to its KV cache.
  bool appends_to_cache() const { return core.is<Attention>() && outputs.size() > 1; }
  DType output_dtype() const { return epilogue.instructions.back().dtype; }
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;  ///< In an order that they can run in.
};

/// Such as "matmul+add+gelu".
std::string describe(const Step& step);

}  // namespace headrace::ir
