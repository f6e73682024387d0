#include "passes/fusion.h"

#include <algorithm>

#include "base/dtype.h"
#include "ir/layout.h"

namespace headrace::passes {
namespace {

// Bounds a kernel's arguments and registers, and the time that it takes to compile.
constexpr int kMostFusedValues = 32;

// How many maps to look back through for a core: one whose epilogue would hide a prologue's work,
// and one whose own bias a later core's epilogue would otherwise take.
constexpr int kMostEpilogueMaps = 8;
constexpr int kMostBiasMaps = 3;

bool is_computed(const Value& value) {
  return !value.is_constant() && !value.is_view() && !value.inputs().empty();
}

/// The core in whose epilogue `value` could be, by way of at most `depth` values that nothing else
/// reads; else no value.
Value core_before(const Value& value, const Uses& uses, int depth) {
  if (depth == 0 || !value.is<ir::Map>()) return {};
  for (const Value& input : value.inputs()) {
    if (!is_computed(input) || !uses.is_private(input)) continue;
    if (Value core = has_epilogue(input) ? input : core_before(input, uses, depth - 1)) return core;
  }
  return {};
}

/// Whether `value` is better as an earlier matmul's epilogue, which hides the work, than as the
/// prologue of `reader`. It must then be stored, so it may be no wider than the matmul's result. A
/// half is stored only for a layer or RMS norm: a masked score, or a square, may overflow it.
bool is_best_stored(const Value& value, const Value& reader, const Uses& uses) {
  const auto* norm = reader.as<ir::Normalize>();
  const bool is_residual_stream =
      norm != nullptr && (norm->kind == ir::NormKind::standard || norm->kind == ir::NormKind::rms);
  if (is_half(value.dtype()) && !is_residual_stream) return false;
  // A softmax finds its row of a mask once, where a matmul would for every few scores.
  const auto is_mask = [](const Value& x) {
    return x.is<ir::Broadcast>() && !view_base(x).is_constant();
  };
  if (norm != nullptr && !is_residual_stream && std::ranges::any_of(value.inputs(), is_mask))
    return false;
  const Value core = core_before(value, uses, kMostEpilogueMaps);
  return core && !has_prologue(core) && size_of(value.dtype()) <= size_of(core.dtype());
}

}  // namespace

bool is_elementwise(const Value& value) { return value.is<ir::Map>() || value.is<ir::Gather>(); }

bool has_prologue(const Value& core) { return core.is<ir::Reduce>() || core.is<ir::Normalize>(); }

bool has_epilogue(const Value& core) {
  return has_prologue(core) || core.is<ir::MatMul>() || core.is<ir::BlockMatMul>() ||
         core.is<ir::Conv>() || core.is<ir::Pool>() || core.is<ir::Resample>() ||
         core.is<ir::Sample>() || core.is<ir::RegionPool>() || core.is<ir::Distances>();
}

// Users are placed before what they read, so of two cores that one epilogue could take, the later
// gets it and the earlier is stored.
Fusion::Fusion(const Uses& uses) {
  Values order = uses.order();
  std::ranges::stable_sort(order, {}, &Value::depth);
  std::ranges::reverse(order);
  for (const Value& value : order) {
    if (!is_computed(value)) continue;
    const Membership membership = membership_among_users(value, uses).value_or(Membership{value});
    memberships_[value] = membership;
    Group& group = groups_[membership.root];
    ++group.size;
    if (!is_elementwise(value)) group.core = value;
  }
}

std::optional<Fusion::Membership> Fusion::membership_offered(const Value& user,
                                                             const Value& value) const {
  if (user.is_view() || (user.is<ir::Gather>() && user.input(0) == value)) return std::nullopt;
  if (has_prologue(user)) return Membership{memberships_.at(user).root, true};
  if (is_elementwise(user)) return memberships_.at(user);
  return std::nullopt;
}

std::optional<Fusion::Membership> Fusion::membership_among_users(const Value& value,
                                                                 const Uses& uses) const {
  if (uses.is_output(value)) return std::nullopt;
  const Values& users = uses.users(value);
  auto membership = membership_offered(users.front(), value);
  if (!membership) return std::nullopt;
  const bool agreed = std::ranges::all_of(users, [&](const Value& user) {
    const auto other = membership_offered(user, value);
    return other && other->root == membership->root &&
           other->in_prologue == membership->in_prologue;
  });
  const Group& group = groups_.at(membership->root);
  if (!agreed || group.size >= kMostFusedValues) return std::nullopt;
  // A core that is stored anyway keeps its own bias.
  if (group.core && !membership->in_prologue && core_before(value, uses, kMostBiasMaps))
    return std::nullopt;
  if (membership->in_prologue && is_best_stored(value, group.core, uses)) return std::nullopt;
  if (is_elementwise(value)) return membership;
  return has_epilogue(value) && !membership->in_prologue && !group.core ? membership : std::nullopt;
}

bool Fusion::is_root(const Value& value) const { return groups_.contains(value); }

bool Fusion::is_fused(const Value& value) const {
  return memberships_.contains(value) && !is_root(value);
}

bool Fusion::is_trivial(const Value& root) const {
  const bool is_cheap = root.is(MapOp::cast) || root.is(MapOp::add) || root.is(MapOp::subtract) ||
                        root.is(MapOp::multiply);
  return is_cheap && is_root(root) && groups_.at(root).size == 1;
}

Value Fusion::core_of(const Value& root) const { return groups_.at(root).core; }

}  // namespace headrace::passes
