#include "cpu/formula/evaluator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/formula/computed_type.h"
#include "cpu/formula/gather.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

constexpr int64_t kChunkElements = 1024;
/// A register holds a chunk of any type. The spare line keeps registers out of each other's sets.
constexpr int64_t kRegisterBytes = kChunkElements * 8 + 64;
/// Rows this long are read and written where they lie; shorter ones are joined in registers.
constexpr int64_t kLongRow = 96;
/// The same where a function is computed, which takes eight vectors at a time.
constexpr int64_t kLongRowOfFunctions = 384;
/// Chains read and write even rows this short where they lie, several at a time.
constexpr int64_t kShortestChainRow = 32;
constexpr int64_t kTransposedColumns = 32;
/// From this length on, a value for each row is not worth repeating along it.
constexpr int64_t kShortestSingleRow = 256;

uint64_t literal_bits(const ir::Instruction& literal) {
  return with_computed_type(literal.dtype, [&]<class T> {
    const T value =
        is_float(literal.dtype) ? convert<T>(literal.real) : convert<T>(literal.integer);
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    return bits;
  });
}

/// Asks for enough of a row that the processor will fetch the rest by itself.
void prefetch_start(const std::byte* row, int64_t bytes) {
  constexpr int64_t kLine = 64, kEnough = 8 * kLine;
  for (int64_t at = 0; at < std::min(bytes, kEnough); at += kLine) __builtin_prefetch(row + at);
}

/// Which instructions the last depends on, not looking behind `result_at`.
std::vector<bool> needed_instructions(const ir::Formula& formula, int result_at) {
  std::vector<bool> needed(formula.instructions.size());
  needed.back() = true;
  for (int i = static_cast<int>(needed.size()) - 1; i >= 0; --i) {
    if (!needed[i] || i == result_at) continue;
    for (const int argument : formula.instructions[i].arguments) needed[argument] = true;
  }
  return needed;
}

}  // namespace

/// Computes the operations on a few rows that differ only along their last axis. Each value is in
/// its register, or wherever it already lies in a form that its readers take.
class FormulaEvaluator::Chunk {
 public:
  using ValueRows = Rows<const void>;

  Chunk(const FormulaEvaluator& evaluator, const Frame& frame, Workspace& workspace,
        int64_t largest)
      : operations_(evaluator.operations_),
        row_shape_(evaluator.shape_.first(evaluator.shape_.size() - 1)),
        frame_(frame) {
    const int64_t count = std::ssize(operations_);
    registers_ = workspace.registers.get<std::byte>(count * (kRegisterBytes + sizeof(ValueRows)));
    values_ = reinterpret_cast<ValueRows*>(register_of(count));
    for (int64_t i = 0; i < count; ++i) {
      const Operation& operation = operations_[i];
      if (!operation.is_uniform) continue;
      const Matrix repeated = operation.kind == Kind::literal
                                  ? Matrix{reinterpret_cast<const std::byte*>(&operation.literal),
                                           operation.dtype, 0, 0}
                                  : view(operation, {0, 0, 0});
      load_block(repeated, register_of(i), 0, 1, operation.is_read_whole ? largest : 1);
      values_[i] = {register_of(i), 0};
    }
  }

  /// The value of operation `last`: in `place` if that is not null and it suits, and otherwise
  /// dense. Only a chain can write rows that are not.
  const void* evaluate(const MatrixBlock& block, const Matrix& result, int last, Rows<void> place) {
    block_ = block;
    for (int i = 0; i <= last; ++i) {
      const Operation& operation = operations_[i];
      if (operation.is_uniform || operation.is_absorbed) continue;
      const Rows<void> target =
          i == last && place.data != nullptr ? place : Rows<void>{register_of(i), block.columns};
      values_[i] = target;
      if (operation.kind == Kind::result) values_[i] = read(operation, result, target.data);
      if (operation.kind == Kind::load) values_[i] = load(operation, target.data);
      if (operation.kind == Kind::gather) gather(operation, target.data);
      if (operation.kind == Kind::map) map(operation, target);
    }
    return values_[last].data;
  }

 private:
  std::byte* register_of(int64_t operation) const {
    return registers_ + operation * kRegisterBytes;
  }

  bool chains_take_rows() const { return block_.columns >= kShortestChainRow; }

  ValueRows read(const Operation& operation, const Matrix& source, void* target) const {
    const bool rows_suit = source.row_stride == block_.columns || block_.rows == 1 ||
                           (chains_take_rows() && !operation.is_read_dense);
    if (rows_suit && (source.column_stride == 1 || block_.columns == 1) && !is_half(source.dtype))
      return {source.data, source.row_stride};
    load_block(source, target, block_.columns, block_.rows, block_.columns);
    return {target, block_.columns};
  }

  /// The offsets of the chunk's elements within an operand's view.
  struct Offsets {
    int64_t corner;
    int64_t row_stride;
    int64_t column_stride;

    int64_t at(int64_t r, int64_t c) const { return corner + r * row_stride + c * column_stride; }
  };

  Offsets offsets_in(const Operation& operation) const {
    const int64_t* strides = operation.layout->strides.data();
    const size_t rank = row_shape_.size();
    return {offset_of(block_.row, row_shape_, strides) + block_.column * strides[rank],
            rank == 0 ? 0 : strides[rank - 1], strides[rank]};
  }

  ValueRows load(const Operation& operation, void* target) const {
    const Offsets offsets = offsets_in(operation);
    const bool is_one_a_row = operation.same_along_rows && !operation.is_read_whole;
    const int64_t columns = is_one_a_row ? 1 : block_.columns;
    if (operation.address.buffer == ir::Operand::kAddresses) {
      for (int64_t r = 0; r < block_.rows; ++r) {
        simd::array_routines().count_from(operation.layout->offset + offsets.at(r, 0),
                                          offsets.column_stride,
                                          static_cast<int64_t*>(target) + r * columns, columns);
      }
      return {target, columns};
    }
    const Matrix source = view(operation, offsets);
    if (!is_one_a_row) return read(operation, source, target);
    if (!is_half(source.dtype)) return {source.data, source.row_stride};
    load_block(source, target, 1, block_.rows, 1);
    return {target, 1};
  }

  Matrix view(const Operation& operation, const Offsets& offsets) const {
    return Matrix{operation.address.in(frame_), operation.instruction->dtype, offsets.row_stride,
                  offsets.column_stride}
        .shifted(offsets.corner);
  }

  IndexedAxis indexed_axis(const Operation& gather, size_t k) const {
    const size_t axis = row_shape_.size() + 1 + k;
    return {gather.layout->shape[axis], gather.layout->strides[axis], gather.instruction->origin};
  }

  Rows<const int64_t> integers_of(int operation) const {
    return {static_cast<const int64_t*>(values_[operation].data), values_[operation].stride};
  }

  bool varies_along_rows(const Operation& gather, size_t k) const {
    return !operations_[gather.arguments[k]].same_along_rows;
  }

  /// The offset that the indices which are the same along a row give it.
  int64_t row_offset(const Operation& gather, const Offsets& offsets, int64_t row) const {
    int64_t offset = offsets.at(row, 0);
    for (size_t k = 0; k < gather.arguments.size(); ++k) {
      if (!varies_along_rows(gather, k))
        offset += indexed_axis(gather, k).offset_of(*integers_of(gather.arguments[k])[row]);
    }
    return offset;
  }

  ElementGather by_sole_index(const Operation& gather, const Offsets& offsets) const {
    Rows<const int64_t> indices = integers_of(gather.arguments[0]);
    const Operation& index = operations_[gather.arguments[0]];
    if (index.kind == Kind::load && offsets_in(index).row_stride == 0) indices.stride = 0;
    return {indexed_axis(gather, 0), indices,     offsets.row_stride,
            offsets.column_stride,   block_.rows, block_.columns};
  }

  /// Writes `element(offset)` at each position. `last` is the last index that varies along rows.
  template <class T, class Element>
  void gather_elements(const Operation& gather, size_t last, T* target, Element element) const {
    const Offsets offsets = offsets_in(gather);
    if (gather.arguments.size() == 1) {
      return by_sole_index(gather, offsets).run(target, [=, corner = offsets.corner](int64_t at) {
        return element(corner + at);
      });
    }
    const int64_t columns = block_.columns;
    std::array<int64_t, kChunkElements> places;  // NOLINT(*-member-init)
    for (int64_t r = 0; r < block_.rows; ++r, target += columns) {
      simd::array_routines().count_from(row_offset(gather, offsets, r), offsets.column_stride,
                                        places.data(), columns);
      for (size_t k = 0; k <= last; ++k) {
        if (!varies_along_rows(gather, k)) continue;
        const IndexedAxis axis = indexed_axis(gather, k);
        const int64_t* indices = integers_of(gather.arguments[k])[r];
        for (int64_t c = 0; c < columns; ++c) places[c] += axis.offset_of(indices[c]);
      }
      std::transform(places.begin(), places.begin() + columns, target, element);
    }
  }

  void gather_rows(const Operation& gather, void* target) const {
    const Offsets offsets = offsets_in(gather);
    const bool are_addresses = gather.address.buffer == ir::Operand::kAddresses;
    const Matrix data = are_addresses ? kNoMatrix : view(gather, {0, 0, offsets.column_stride});
    const bool are_runs = offsets.column_stride == 1 && !is_half(data.dtype);
    const auto size = bytes_of(gather.dtype);
    int64_t next = row_offset(gather, offsets, 0);
    for (int64_t r = 0; r < block_.rows; ++r) {
      const int64_t offset = next;
      if (r + 1 < block_.rows) next = row_offset(gather, offsets, r + 1);
      void* row = static_cast<std::byte*>(target) + r * block_.columns * size;
      if (are_addresses) {
        simd::array_routines().count_from(gather.layout->offset + offset, offsets.column_stride,
                                          static_cast<int64_t*>(row), block_.columns);
      } else if (are_runs) {
        prefetch_start(data.data + next * size, block_.columns * size);
        std::memcpy(row, data.data + offset * size, block_.columns * size);
      } else {
        load_block(data.shifted(offset), row, 0, 1, block_.columns);
      }
    }
  }

  /// Whether a gather of 0, 1, 2..., which is how indices are checked, finds none to change.
  bool gives_its_indices(const Operation& gather) const {
    const ir::ConcreteLayout& layout = *gather.layout;
    if (gather.arguments.size() != 1 || layout.offset != 0 || layout.strides.back() != 1 ||
        !std::all_of(layout.strides.begin(), layout.strides.end() - 1, std::logical_not<>())) {
      return false;
    }
    uint64_t largest = 0;
    simd::array_routines()
        .find_folds(ir::ReduceOp::maximum, DType::u64)
        .along(values_[gather.arguments[0]], 1, block_.rows * block_.columns, &largest);
    return std::cmp_less(largest, layout.shape.back());
  }

  void gather(const Operation& operation, void* target) const {
    size_t varying = operation.arguments.size();
    while (varying > 0 && !varies_along_rows(operation, varying - 1)) --varying;
    if (varying == 0) return gather_rows(operation, target);
    if (operation.address.buffer == ir::Operand::kAddresses) {
      if (gives_its_indices(operation)) {
        return copy_block(
            as_matrix(values_[operation.arguments[0]].data, DType::i64, block_.columns), target,
            block_.columns, block_.rows, block_.columns);
      }
      return gather_elements(operation, varying - 1, static_cast<int64_t*>(target),
                             [first = operation.layout->offset](int64_t at) { return first + at; });
    }
    with_type(operation.instruction->dtype, [&]<class T> {
      const T* data = operation.address.in<const T>(frame_);
      const Offsets offsets = offsets_in(operation);
      if (operation.arguments.size() == 1)
        by_sole_index(operation, offsets).prefetch_stretches(data + offsets.corner);
      gather_elements(operation, varying - 1, static_cast<Computed<T>*>(target),
                      [data](int64_t at) { return static_cast<Computed<T>>(data[at]); });
    });
  }

  // Along a row, the result is true for one run of columns.
  void compare_with_positions(const Operation& comparison, uint8_t* target) const {
    const PositionsCompared& positions = *comparison.positions;
    const Offsets offsets = offsets_in(operations_[positions.load]);
    const Rows<const int64_t> bounds = integers_of(comparison.arguments.front());
    const int64_t columns = block_.columns;
    std::memset(target, 0, block_.rows * columns);
    for (int64_t r = 0; r < block_.rows; ++r, target += columns) {
      const int64_t first = positions.first + offsets.at(r, 0);
      const int64_t meeting = std::clamp(*bounds[r], first - 1, first + columns) - first;
      if (comparison.op != ir::MapOp::less && 0 <= meeting && meeting < columns)
        target[meeting] = 1;
      if (comparison.op == ir::MapOp::equal) continue;
      const int64_t start = positions.is_on_left ? 0 : std::min(meeting + 1, columns);
      const int64_t end = positions.is_on_left ? std::max<int64_t>(meeting, 0) : columns;
      std::memset(target + start, 1, end - start);
    }
  }

  void map(const Operation& operation, Rows<void> target) const {
    if (operation.positions)
      return compare_with_positions(operation, static_cast<uint8_t*>(target.data));
    const int64_t count = block_.rows * block_.columns;
    if (operation.source >= 0) {
      const simd::MapChain chain{values_[operation.source],
                                 operations_[operation.source].dtype,
                                 operation.links,
                                 values_,
                                 target,
                                 operation.dtype};
      const int64_t rows = chains_take_rows() ? block_.rows : 1;
      simd::routines().run_chain(chain, rows, chains_take_rows() ? block_.columns : count);
      return;
    }
    std::array<const void*, 3> arguments{};
    std::ranges::transform(operation.arguments, arguments.begin(),
                           [&](int i) { return values_[i].data; });
    operation.function(arguments.data(), target.data, count);
  }

  const std::vector<Operation>& operations_;
  std::span<const int64_t> row_shape_;
  const Frame& frame_;
  std::byte* registers_;
  ValueRows* values_;
  MatrixBlock block_{};
};

FormulaEvaluator::FormulaEvaluator(const Setup& setup, const ir::Formula& formula,
                                   std::span<const int64_t> shape,
                                   std::span<const ir::ConcreteLayout> layouts, int result_at)
    : shape_(shape), layouts_(layouts) {
  const std::vector<bool> needed = needed_instructions(formula, result_at);
  std::vector<int> translated(needed.size());
  for (int i = 0; i < std::ssize(needed); ++i) {
    const ir::Instruction& instruction = formula.instructions[i];
    if (!needed[i]) continue;
    if (i == result_at) {
      translated[i] = add({Kind::result, accumulation_type(instruction.dtype)});
      continue;
    }
    std::vector<int> arguments;
    DType argument_type = instruction.dtype;
    for (const int argument : instruction.arguments) {
      arguments.push_back(translated[argument]);
      argument_type = formula.instructions[argument].dtype;
    }
    translated[i] = translate(setup, instruction, std::move(arguments), argument_type);
  }
  value_ = unrounded_ = translated.back();
  if (const DType dtype = formula.instructions.back().dtype;
      is_half(dtype) && operations_[value_].function == rounding_function(dtype))
    unrounded_ = operations_[value_].arguments.front();
  const auto is_one_a_row = [](const Operation& operation) {
    return operation.kind == Kind::load && operation.same_along_rows && !operation.is_uniform;
  };
  takes_single_rows_ = columns() >= kShortestSingleRow && !transposes_ &&
                       std::ranges::any_of(operations_, is_one_a_row);
  find_leaks();
  find_swishes();
  find_position_comparisons(setup.step);
  join_chains();
  note_how_values_are_read();
  choose_chunk_size();
}

void FormulaEvaluator::choose_chunk_size() {
  int64_t widest = 1;
  needs_no_registers_ = true;
  for (const Operation& operation : operations_) {
    if (operation.is_absorbed) continue;
    const bool is_single =
        operation.kind != Kind::map && operation.same_along_rows && !operation.is_read_whole;
    if (is_single) continue;
    widest = std::max(widest, operation.kind == Kind::gather ? int64_t{sizeof(int64_t)}
                                                             : bytes_of(operation.dtype));
    const bool lies_dense =
        operation.kind == Kind::load && operation.address.buffer != ir::Operand::kAddresses &&
        operation.layout->strides.back() == 1 && !is_half(operation.instruction->dtype);
    const bool is_last_map = &operation == &operations_[value_] && operation.kind == Kind::map;
    needs_no_registers_ = needs_no_registers_ && (lies_dense || is_last_map);
  }
  // Chains keep few values, so theirs may be twice as long.
  const int64_t bytes = kChunkElements * (has_only_chains_ ? 8 : 4);
  chunk_elements_ = std::clamp(bytes / widest, kChunkElements, 4 * kChunkElements);
}

int FormulaEvaluator::add(Operation operation) {
  if (operation.kind == Kind::map) {
    operation.same_along_rows = std::ranges::all_of(
        operation.arguments, [&](int argument) { return operations_[argument].same_along_rows; });
  }
  operations_.push_back(std::move(operation));
  return static_cast<int>(operations_.size()) - 1;
}

// Half values are held unrounded, so a cast from one rounds as a cast to one does.
int FormulaEvaluator::add_cast(int argument, DType from, DType to) {
  const Kind source = operations_[argument].kind;
  if (is_half(from) && (source == Kind::map || source == Kind::result)) {
    argument = add({Kind::map, DType::f32, {argument}, rounding_function(from)});
  }
  if (accumulation_type(from) != accumulation_type(to)) {
    argument = add({Kind::map, accumulation_type(to), {argument}, cast_function(from, to)});
    operations_.back().op = ir::MapOp::cast;
  }
  return is_half(to) ? add({Kind::map, DType::f32, {argument}, rounding_function(to)}) : argument;
}

int FormulaEvaluator::add_float_map(ir::MapOp op, std::vector<int> arguments) {
  const int map = add({Kind::map, DType::f32, std::move(arguments), map_function(op, DType::f32)});
  operations_[map].op = op;
  return map;
}

// The last operation has no function of its own, since it always ends up in a chain.
int FormulaEvaluator::add_quantize(DType dtype, int x, int scale, int zero_point) {
  int steps = literal_at(scale) == 1 ? x : add_float_map(ir::MapOp::divide, {x, scale});
  const bool is_known = operations_[zero_point].kind == Kind::literal;
  if (!is_known)
    steps = add_float_map(ir::MapOp::add, {add_float_map(ir::MapOp::round, {steps}), zero_point});
  Operation operation{Kind::map, dtype, {steps}};
  operation.op = ir::MapOp::quantize;
  operation.zero_point = is_known ? static_cast<int32_t>(literal_at(zero_point)) : 0;
  return add(std::move(operation));
}

int FormulaEvaluator::translate(const Setup& setup, const ir::Instruction& instruction,
                                std::vector<int> arguments, DType argument_type) {
  if (instruction.kind == Kind::map && instruction.op == ir::MapOp::cast) {
    return add_cast(arguments.front(), argument_type, instruction.dtype);
  }
  if (instruction.kind == Kind::map && instruction.op == ir::MapOp::quantize)
    return add_quantize(instruction.dtype, arguments[0], arguments[1], arguments[2]);
  Operation operation{instruction.kind, accumulation_type(instruction.dtype), std::move(arguments)};
  operation.instruction = &instruction;
  if (instruction.kind == Kind::map) {
    operation.function = map_function(instruction.op, accumulation_type(argument_type));
    operation.op = instruction.op;
    has_functions_ = has_functions_ ||
                     (instruction.op >= ir::MapOp::exp && instruction.op <= ir::MapOp::gelu_tanh);
  } else if (instruction.kind == Kind::literal) {
    operation.literal = literal_bits(instruction);
    operation.same_along_rows = operation.is_uniform = true;
  } else {
    operation.layout = &layouts_[instruction.operand];
    const bool stored = setup.step.operands[instruction.operand].buffer != ir::Operand::kAddresses;
    operation.address =
        stored ? setup.address(instruction.operand) : BufferAddress{ir::Operand::kAddresses};
    const int64_t column_stride = operation.layout->strides[shape_.size() - 1];
    operation.same_along_rows = instruction.kind == Kind::load && column_stride == 0;
    operation.is_uniform = operation.same_along_rows && stored &&
                           std::ranges::all_of(operation.layout->strides, std::logical_not<>());
    if (shape_.size() > 1 && std::abs(column_stride) > 1) {
      transposes_ = transposes_ || operation.layout->strides[shape_.size() - 2] == 1;
    }
  }
  return add(std::move(operation));
}

const FormulaEvaluator::Operation* FormulaEvaluator::sole_load() const {
  const Operation& first = operations_.front();
  const bool loads = first.kind == Kind::load && first.address.buffer != ir::Operand::kAddresses;
  return loads && value_ == 0 ? &first : nullptr;
}

bool FormulaEvaluator::gathers_rows() const {
  const auto is_index = [](const Operation& index) {
    return index.kind == Kind::load && index.same_along_rows;
  };
  return operations_[value_].kind == Kind::gather &&
         std::all_of(operations_.begin(), operations_.begin() + value_, is_index);
}

Matrix FormulaEvaluator::view_of(const Operation& load, const Frame& frame,
                                 const MatrixBlock& block) const {
  const int64_t* strides = load.layout->strides.data();
  const size_t rank = shape_.size() - 1;
  return Matrix{load.address.in(frame), load.instruction->dtype, rank == 0 ? 0 : strides[rank - 1],
                strides[rank]}
      .shifted(offset_of(block.row, shape_.first(rank), strides) + block.column * strides[rank]);
}

Rows<const void> FormulaEvaluator::read(const Frame& frame, Workspace& workspace,
                                        const MatrixBlock& block, Rows<void> room) const {
  const DType dtype = operations_[value_].dtype;
  if (const Operation* load = sole_load();
      load != nullptr && block.row % band_rows() + block.rows <= band_rows()) {
    const Matrix source = view_of(*load, frame, block);
    if (source.dtype == dtype && source.column_stride == 1) return {source.data, source.row_stride};
  }
  run(frame, workspace, block, kNoMatrix, {room.data, room.stride, dtype});
  return {room.data, room.stride};
}

void FormulaEvaluator::run(const Frame& frame, Workspace& workspace, const MatrixBlock& block,
                           const Matrix& result, const Destination& target) const {
  if (block.columns == 0) return;
  const int64_t last_axis = band_rows();
  const int64_t element_size = bytes_of(target.dtype);
  // A copy needs no registers, and leaves half types as they are.
  if (const Operation* load = sole_load();
      load != nullptr && load->instruction->dtype == target.dtype) {
    for (int64_t r = 0, rows = 0; r < block.rows; r += rows) {
      rows = std::min(block.rows - r, last_axis - (block.row + r) % last_axis);
      const Matrix source =
          view_of(*load, frame, {block.row + r, rows, block.column, block.columns});
      void* place = static_cast<std::byte*>(target.data) + r * target.stride * element_size;
      if (place != source.data) copy_block(source, place, target.stride, rows, block.columns);
    }
    return;
  }
  const int64_t most = chunk_elements_;
  int64_t widest = has_only_chains_ && block.rows > 1 && !takes_single_rows_ ? most / 4 : most;
  if (transposes_)
    widest = std::max(kTransposedColumns, most / std::min(block.rows, last_axis) / 16 * 16);
  int64_t width = std::min(block.columns, widest);
  const bool has_long_rows = width >= (has_functions_ ? kLongRowOfFunctions : kLongRow) &&
                             !has_only_chains_ && widest == most;
  int64_t height = has_long_rows || takes_single_rows_ ? 1 : most / width;
  // A register may also hold an int64 for each row.
  height = std::min({block.rows, kChunkElements, height > 4 ? height / 4 * 4 : height});
  const DType computed = operations_[value_].dtype;
  // Rows that go straight to their place need a register only for their indices.
  if (target.dtype == computed && target.stride == block.columns && gathers_rows()) {
    width = block.columns;
    height = std::min(block.rows, kChunkElements);
  }
  // One operation on rows that it reads where they lie needs none.
  if (target.dtype == computed && needs_no_registers_ && block.columns >= most) {
    width = block.columns;
    height = 1;
  }
  Chunk chunk(*this, frame, workspace, height * width);
  for (int64_t r = 0, rows = 1; r < block.rows; r += rows) {
    if (height > 1)
      rows = std::min({height, block.rows - r, last_axis - (block.row + r) % last_axis});
    for (int64_t c = 0; c < block.columns; c += width) {
      const int64_t columns = std::min(width, block.columns - c);
      void* place = static_cast<std::byte*>(target.data) + (r * target.stride + c) * element_size;
      const bool direct =
          target.dtype == computed && (rows == 1 || target.stride == columns ||
                                       (has_only_chains_ && columns >= kShortestChainRow));
      const void* value = chunk.evaluate(
          {block.row + r, rows, block.column + c, columns}, result.from(r, c),
          is_half(target.dtype) ? unrounded_ : value_, {direct ? place : nullptr, target.stride});
      if (value == place) continue;
      store_block(as_matrix(value, computed, columns), target.dtype, place, target.stride, rows,
                  columns);
    }
  }
}

}  // namespace headrace::cpu
