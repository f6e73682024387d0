// From a model to graphs of primitives, one segment at a time.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "lower/node.h"
#include "lower/operators.h"
#include "lower/outline.h"
#include "lower/segment.h"

namespace headrace::lower {

/// An operator from outside headrace. It takes the place of a built-in one of the same name.
struct ExtraOperator {
  std::string domain;
  std::string type;
  /// Called once for each node and set of input types. An input that is left out is none.
  std::function<Opaque(const onnx::Node& node, std::span<const DType> input_types)> make;
};

/// A model that is known to use only supported operators.
class Lowering {
 public:
  /// Throws one error that lists everything unsupported. `operators` outlives it.
  Lowering(onnx::Model model, const OperatorTable& operators,
           std::vector<ExtraOperator> extras = {});

  const onnx::Graph& graph() const { return model_.graph; }
  const onnx::Metadata& metadata() const { return model_.metadata; }
  bool has_default(const onnx::Declaration& input) const { return bool(weights_[input.name.id]); }

  // In place of an input's rank:
  static constexpr int kDefault = -1;  ///< It is not given, and its initializer is used.
  static constexpr int kNone = -2;     ///< It is an empty optional.

  /// The start of the model, given a rank for each of its inputs. Those that do not use their
  /// default are the segment's, in order, and each of their axes is a symbol.
  Frontier entry(std::span<const int> ranks) const;

  /// The segment from `start` on, with `sample` as the value of the frontier's symbols. Throws a
  /// `LoweringError` if the sizes or the values that it reads do not suit the model.
  Segment lower(const Frontier& start, SymbolValues sample,
                const Environment& environment = Environment(), const Advice& advice = {}) const;

  const Outline& outline() const { return outline_; }

  // For the interpreter.
  const Values& weights() const { return weights_; }
  Values apply(const Node& node) const;
  std::shared_ptr<const void> prepared(Key key, const Oracle::Maker& make) const;

 private:
  const ExtraOperator* find_extra(const onnx::Node& node) const;
  /// Checks the model, and takes its weights out of it.
  Values supported_weights();
  void infer_output_types();

  onnx::Model model_;
  const OperatorTable& operators_;
  std::vector<ExtraOperator> extras_;
  Values weights_;  ///< By value id.
  Outline outline_;
  mutable std::mutex mutex_;
  mutable std::map<Key, std::shared_ptr<const void>> prepared_;
};

}  // namespace headrace::lower
