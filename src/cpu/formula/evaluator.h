#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "cpu/blocks.h"
#include "cpu/formula/map_functions.h"
#include "cpu/kernel.h"

namespace headrace::cpu {

/// Interprets a Formula, each instruction on a chunk of positions that fits the first-level cache.
class FormulaEvaluator {
 public:
  /// Where a block's values go.
  struct Destination {
    void* data;
    int64_t stride;
    DType dtype;  ///< The formula's, or the type that this is computed in.
  };

  /// The primitive's result stands for the instruction `result_at`, if that is not negative.
  FormulaEvaluator(const Setup& setup, const ir::Formula& formula, std::span<const int64_t> shape,
                   int result_at = -1)
      : FormulaEvaluator(setup, formula, shape, setup.planned.operands, result_at) {}
  /// With the operands seen through other `layouts`, which have the same offsets.
  FormulaEvaluator(const Setup& setup, const ir::Formula& formula, std::span<const int64_t> shape,
                   std::span<const ir::ConcreteLayout> layouts, int result_at = -1);

  int64_t rows() const { return count_rows(shape_); }
  int64_t columns() const { return shape_.back(); }

  /// Whether some operand is read across its rows, which blocks of many rows do best.
  bool transposes() const { return transposes_; }

  /// The length of the last axis of rows. Within each such band, rows are evenly spaced.
  int64_t band_rows() const { return shape_.size() > 1 ? shape_[shape_.size() - 2] : 1; }

  /// A block of a formula that reads no result, in its computed type: where it lies if it only
  /// loads that, and otherwise in `room`.
  Rows<const void> read(const Frame& frame, Workspace& workspace, const MatrixBlock& block,
                        Rows<void> room) const;

  /// `result` and `target` start at the block's corner. They may be the same memory.
  void run(const Frame& frame, Workspace& workspace, const MatrixBlock& block, const Matrix& result,
           const Destination& target) const;

 private:
  using Kind = ir::Instruction::Kind;
  using Links = std::vector<simd::ChainLink>;

  /// One side of a comparison, which counts up along the rows.
  struct PositionsCompared {
    int load;
    int64_t first;
    bool is_on_left;
  };

  struct Operation {
    Kind kind;
    DType dtype;  ///< As computed.
    std::vector<int> arguments = {};
    MapFunction function = nullptr;
    const ir::Instruction* instruction = nullptr;
    const ir::ConcreteLayout* layout = nullptr;
    BufferAddress address = {};
    uint64_t literal = 0;
    bool same_along_rows = false;      ///< Whether each row repeats one value.
    bool is_uniform = false;           ///< Whether it is a literal or a load of one element.
    std::optional<ir::MapOp> op = {};  ///< Of a map that is not a rounding to a half type.

    /// If set, the one argument is the comparison's other side, which is the same along a row.
    std::optional<PositionsCompared> positions = {};

    // A map with a source is the end of a chain, whose earlier operations it has absorbed.
    int source = -1;
    Links links = {};
    int32_t zero_point = 0;  ///< Of `quantize`, whose one argument is already divided.
    bool is_absorbed = false;
    bool leaks = false;          ///< It stands for `select(a < 0, a * b, a)` of its arguments.
    bool is_read_dense = false;  ///< If not, only chains read it, which take rows where they lie.
    bool is_read_whole = false;  ///< If not, one element will do for each row that repeats it.
  };
  class Chunk;

  int add(Operation operation);
  int add_cast(int argument, DType from, DType to);
  int add_float_map(ir::MapOp op, std::vector<int> arguments);
  int add_quantize(DType dtype, int x, int scale, int zero_point);
  int translate(const Setup& setup, const ir::Instruction& instruction, std::vector<int> arguments,
                DType argument_type);

  std::vector<int> count_readers() const;
  void find_leaks();
  void find_swishes();
  void find_position_comparisons(const ir::Step& step);
  void join_chains();
  /// The one operation of a formula that only loads an operand; else null.
  const Operation* sole_load() const;
  /// Whether the formula only gathers whole rows, by indices that it loads.
  bool gathers_rows() const;
  Matrix view_of(const Operation& load, const Frame& frame, const MatrixBlock& block) const;
  void note_how_values_are_read();
  void choose_chunk_size();
  /// What a map does to its first argument, if it can be part of a chain.
  std::optional<Links> links_of(const Operation& map) const;
  std::optional<Links> cast_links(const Operation& cast) const;
  /// Adds `link`, or merges it with a `quantize` before it.
  void append(Links& links, const simd::ChainLink& link) const;
  /// NaN unless the operation is a literal.
  double literal_at(int operation) const;

  std::span<const int64_t> shape_;
  std::span<const ir::ConcreteLayout> layouts_;
  std::vector<Operation> operations_;
  int value_ = 0;
  int unrounded_ = 0;  ///< The value before a last cast to a half type, which storing it does too.
  int64_t chunk_elements_ = 0;
  bool needs_no_registers_ = false;
  bool transposes_ = false;
  bool has_only_chains_ = false;
  bool has_functions_ = false;  ///< Transcendental ones.
  /// A chunk is then part of one row, so that chains take a value for each row as uniform.
  bool takes_single_rows_ = false;
};

}  // namespace headrace::cpu
