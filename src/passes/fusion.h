#pragma once

#include <optional>

#include "passes/rewrite.h"

namespace headrace::passes {

/// Decides which values are computed inside another's step, and so never stored.
///
/// A step is named by its root, the value that it stores. It may have one core, a primitive that is
/// not element-wise. Maps between core and root are its epilogue; maps before a core that reads
/// whole rows are its prologue. A value joins a step only if everything that reads it is in the
/// same part of that step, so nothing is computed twice and no cycle can form.
class Fusion {
 public:
  explicit Fusion(const Uses& uses);

  /// Whether `value` needs a step of its own.
  bool is_root(const Value& value) const;

  /// Whether `value` is computed inside the step that reads it.
  bool is_fused(const Value& value) const;

  /// Whether `root` is one cheap operation on stored values. Readers of its broadcast, such as of
  /// a product of two scales, may then compute it themselves.
  bool is_trivial(const Value& root) const;

  /// The core of the step rooted at `root`; no value if the step is only element-wise.
  Value core_of(const Value& root) const;

 private:
  struct Membership {
    Value root;
    bool in_prologue = false;
  };
  struct Group {
    Value core;
    int size = 0;
  };

  std::optional<Membership> membership_offered(const Value& user, const Value& value) const;
  std::optional<Membership> membership_among_users(const Value& value, const Uses& uses) const;

  ir::ValueMap<Membership> memberships_;
  ir::ValueMap<Group> groups_;  ///< By root.
};

bool is_elementwise(const Value& value);
bool has_prologue(const Value& core);
bool has_epilogue(const Value& core);

}  // namespace headrace::passes
