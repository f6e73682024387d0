#pragma once

#include <span>
#include <string>
#include <vector>

#include "headrace/session.h"
#include "lower/lower.h"

namespace headrace::runtime {

/// The shapes of a call, in the form that lowering takes.
struct CallShapes {
  std::vector<int> ranks;        ///< Of each of the graph's inputs; see `Lowering::entry`.
  std::vector<int64_t> symbols;  ///< The sizes of those given.
};

/// A model's inputs and outputs, and the checks of a call against them.
class Signature {
 public:
  Signature(const lower::Lowering& model, Device device);

  const std::vector<TensorInfo>& required_inputs() const { return required_; }
  /// Inputs that have an initializer, which a call may override.
  const std::vector<TensorInfo>& defaulted_inputs() const { return defaulted_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }

  /// Checks the inputs, and returns them in the graph's order.
  std::vector<Tensor> accept(const NamedTensors& inputs, CallShapes& shapes) const;
  CallShapes accept(const NamedShapes& input_shapes) const;
  void accept(const RunOptions& options) const;

  bool has_fixed_shapes() const;

  /// Declared sizes, with `size` for each free one. Empty if an input's rank is not declared.
  std::optional<CallShapes> guess(int64_t size = kUsualGuess) const;

  /// One size for all, so that axes which must agree do; and one that most strides divide.
  static constexpr int64_t kUsualGuess = 64;

  /// "input 'x' is [4, 512], 'y' is [4]".
  std::string describe(const CallShapes& shapes) const;

 private:
  struct Input {
    TensorInfo info;
    bool has_default;
  };

  template <class Named>
  void require_names(const Named& given) const;
  void require_device(std::string_view role, const std::string& name, Device device) const;
  void require_type(const TensorInfo& info, const Tensor& value, const std::string& name) const;
  static void add_shape(const TensorInfo& info, const std::vector<int64_t>& shape,
                        CallShapes& shapes);

  Device device_;
  std::vector<Input> inputs_;
  std::vector<TensorInfo> required_;
  std::vector<TensorInfo> defaulted_;
  std::vector<TensorInfo> outputs_;
};

}  // namespace headrace::runtime
