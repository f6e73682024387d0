// Replays a Plan's reads and writes. It shares no code with the planner that it checks.
#include <algorithm>
#include <array>
#include <map>
#include <memory_resource>
#include <optional>
#include <ranges>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "plan/footprint.h"
#include "plan/plan.h"

namespace headrace::plan {
namespace {

using Kind = ir::Buffer::Kind;

/// A set of steps, by the last on each lane: its index in the Plan plus one, or 0 if there is none.
using LaneProgress = std::array<int, kMostLanes>;

void advance(LaneProgress& progress, const LaneProgress& other) {
  std::ranges::transform(progress, other, progress.begin(), std::ranges::max);
}

bool is_empty(const ir::ConcreteLayout& view) { return std::ranges::count(view.shape, 0) > 0; }

bool is_same_view(const ir::ConcreteLayout& a, const ir::ConcreteLayout& b) {
  return a.offset == b.offset && a.shape == b.shape && a.strides == b.strides;
}

struct PartialWrite {
  Box box;
  int step;
};

/// Ordered along an axis on which the first is not whole, so that a Concat of many parts does not
/// compare each with all.
class PartialWrites {
 public:
  bool empty() const { return by_begin_.empty(); }

  /// `write` is less than all of a buffer of `shape`.
  void add(PartialWrite write, std::span<const int64_t> shape) {
    while (empty() && length(write.box) == shape[axis_]) ++axis_;
    longest_ = std::max(longest_, length(write.box));
    const int64_t begin = write.box.along(axis_).begin;
    by_begin_.emplace(begin, std::move(write));
  }

  /// At least those that overlap `box`.
  auto near(const Box& box) const {
    const auto [begin, end] = box.along(axis_);
    return std::ranges::subrange(by_begin_.upper_bound(begin - longest_),
                                 by_begin_.lower_bound(end));
  }

 private:
  int64_t length(const Box& box) const { return box.along(axis_).end - box.along(axis_).begin; }

  size_t axis_ = 0;
  int64_t longest_ = 0;
  std::multimap<int64_t, PartialWrite> by_begin_;
};

struct BufferState {
  int64_t written = 0;            ///< Elements.
  int whole_writer = -1;          ///< The step that wrote all of it, if one did.
  bool is_evicted = false;        ///< Whether another buffer has since taken some of its bytes.
  LaneProgress uses = {};         ///< Its reads and writes.
  LaneProgress uses_before = {};  ///< Those of the buffers that had its bytes before.

  // Only if it is written in parts.
  std::vector<int64_t> shape = {};
  PartialWrites parts = {};
};

class Checker {
 public:
  Checker(const ir::Program& program, const Plan& plan)
      : program_(program), plan_(plan), buffers_(program.buffers.size()), tenants_(&memory_) {
    finished_.reserve(plan.steps.size());
  }

  void run() {
    for (now_ = 0; now_ < std::ssize(plan_.steps); ++now_) {
      follow_waits();
      for (size_t k = 0; k < step().operands.size(); ++k) read(k);
      for (size_t k = 0; k < step().outputs.size(); ++k) write(k);
      // A kernel may write before it has read everything.
      for (size_t k = 0; k < step().operands.size(); ++k) require_intact_or_aliased(k);
    }
    for (int buffer = 0; buffer < std::ssize(buffers_); ++buffer) {
      expect(program_.buffers[buffer].kind != Kind::output ||
                 buffers_[buffer].written == element_count(buffer),
             "steps that write all of each output");
    }
  }

 private:
  /// A stretch of the arena, and the last buffer to have it.
  struct Tenant {
    size_t end;
    int buffer;
  };

  const PlannedStep& planned() const { return plan_.steps[now_]; }
  const ir::Step& step() const { return program_.steps[planned().step]; }

  int64_t element_count(int buffer) const {
    const size_t element_bytes = size_of(program_.buffers[buffer].value.dtype());
    return static_cast<int64_t>(plan_.buffers[buffer].bytes / element_bytes);
  }

  void require(bool condition, std::string_view fault) const {
    if (condition) return;
    fail(ErrorKind::internal, "internal error: step {} ({}) {}; please report this", planned().step,
         describe(step()), fault);
  }

  // ---- Order

  void follow_waits() {
    LaneProgress& of_lane = lanes_.at(planned().lane);
    for (const int earlier : planned().waits) {
      require(earlier >= 0 && earlier < now_, "waits for a step that is not earlier");
      advance(of_lane, finished_[earlier]);
    }
    of_lane[planned().lane] = now_ + 1;
    finished_.push_back(of_lane);
  }

  void require_after(int earlier) const {
    if (finished_[now_][plan_.steps[earlier].lane] > earlier) return;
    require(false,
            text("shares bytes with step {} but does not wait for it", plan_.steps[earlier].step));
  }

  void note_use(BufferState& state) const { state.uses[planned().lane] = now_ + 1; }

  // ---- Reads

  bool is_stored(size_t k) const {
    return step().operands[k].buffer != ir::Operand::kAddresses && !is_empty(planned().operands[k]);
  }

  void read(size_t k) {
    if (!is_stored(k)) return;
    const int buffer = step().operands[k].buffer;
    const ir::ConcreteLayout& view = planned().operands[k];
    require(lies_within(view, element_count(buffer)), "reads outside its buffer");
    const Kind kind = program_.buffers[buffer].kind;
    if (kind == Kind::input || kind == Kind::constant) return;

    BufferState& state = buffers_[buffer];
    require(!state.is_evicted, "reads bytes that are already overwritten");
    require(state.written > 0, kUnwritten);
    note_use(state);
    if (state.whole_writer >= 0) return require_after(state.whole_writer);
    if (plan_.lanes == 1 && state.written == element_count(buffer)) return;

    const Box box = Box::around(view, state.shape);
    int64_t covered = 0;
    for (const auto& [begin, part] : state.parts.near(box)) {
      const int64_t shared = box.volume_shared_with(part.box);
      if (shared > 0) require_after(part.step);
      covered += shared;
    }
    require(covered == box.volume(), kUnwritten);
  }

  void require_intact_or_aliased(size_t k) const {
    const ir::Operand& operand = step().operands[k];
    if (!is_stored(k) || !buffers_[operand.buffer].is_evicted) return;
    const BufferPlacement& old_place = plan_.buffers[operand.buffer];
    for (size_t n = 0; n < step().outputs.size(); ++n) {
      const ir::Output& output = step().outputs[n];
      const BufferPlacement& place = plan_.buffers[output.buffer];
      const bool overlaps = program_.buffers[output.buffer].kind == Kind::scratch &&
                            place.offset < old_place.offset + old_place.bytes &&
                            old_place.offset < place.offset + place.bytes;
      if (!overlaps) continue;
      require(std::ranges::count(output.may_overwrite, static_cast<int>(k)) > 0,
              "writes over an operand that it has not declared as an alias");
      require(place.offset == old_place.offset &&
                  size_of(operand.dtype()) == size_of(output.value.dtype()) &&
                  is_same_view(planned().operands[k], planned().outputs[n]),
              "writes over an operand, but not element for element");
    }
  }

  // ---- Writes

  void write(size_t k) {
    const int buffer = step().outputs[k].buffer;
    const ir::ConcreteLayout& view = planned().outputs[k];
    if (is_empty(view)) return;
    const Kind kind = program_.buffers[buffer].kind;
    require(kind == Kind::scratch || kind == Kind::output, "writes to an input or a constant");
    require(lies_within(view, element_count(buffer)), "writes outside its buffer");
    require(is_injective(view), kWrittenTwice);

    BufferState& state = buffers_[buffer];
    if (kind == Kind::scratch && state.written == 0) move_in(buffer);
    require(!state.is_evicted, "writes to a buffer that is already overwritten");
    for (const int count : state.uses_before) {
      if (count > 0) require_after(count - 1);
    }
    note_use(state);

    const int64_t count = count_elements(view.shape);
    require(state.written + count <= element_count(buffer), kWrittenTwice);
    state.written += count;
    if (count == element_count(buffer)) {
      state.whole_writer = now_;
    } else {
      write_part(buffer, view);
    }
  }

  void write_part(int buffer, const ir::ConcreteLayout& view) {
    BufferState& state = buffers_[buffer];
    if (state.parts.empty())
      state.shape = evaluate(program_.buffers[buffer].value.shape(), plan_.symbols);
    Box box = Box::around(view, state.shape);
    require(box.volume() == count_elements(view.shape), "writes a part that is no slice");
    for (const auto& [begin, part] : state.parts.near(box))
      require(box.volume_shared_with(part.box) == 0, kWrittenTwice);
    state.parts.add({std::move(box), now_}, state.shape);
  }

  /// Gives a buffer its stretch of the arena, and evicts all that had any of it.
  void move_in(int buffer) {
    const size_t begin = plan_.buffers[buffer].offset;
    const size_t end = begin + plan_.buffers[buffer].bytes;
    require(end <= plan_.arena_bytes, "writes outside the arena");
    cut_at(begin);
    cut_at(end);
    const auto first = tenants_.lower_bound(begin), last = tenants_.lower_bound(end);
    for (auto stretch = first; stretch != last; ++stretch) {
      BufferState& evicted = buffers_[stretch->second.buffer];
      evicted.is_evicted = true;
      advance(buffers_[buffer].uses_before, evicted.uses);
    }
    tenants_.emplace_hint(tenants_.erase(first, last), begin, Tenant{end, buffer});
  }

  void cut_at(size_t offset) {
    const auto after = tenants_.lower_bound(offset);
    if (after == tenants_.begin()) return;
    Tenant& before = std::prev(after)->second;
    if (before.end <= offset) return;
    tenants_.emplace_hint(after, offset, before);
    before.end = offset;
  }

  static constexpr std::string_view kUnwritten = "reads bytes that are not yet written";
  static constexpr std::string_view kWrittenTwice = "writes an element that is written twice";

  const ir::Program& program_;
  const Plan& plan_;
  int now_ = 0;
  std::array<LaneProgress, kMostLanes> lanes_ = {};
  std::vector<LaneProgress>
      finished_;  ///< For each step: itself, and what finishes before it starts.
  std::vector<BufferState> buffers_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::map<size_t, Tenant> tenants_;  ///< By where they begin.
};

}  // namespace

void check_plan(const ir::Program& program, const Plan& plan) { Checker(program, plan).run(); }

}  // namespace headrace::plan
