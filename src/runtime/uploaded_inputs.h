#pragma once

#include <span>
#include <vector>

#include "runtime/call.h"

namespace headrace::runtime {

/// A GPU's run stages the host tensors that it reads. A call's inputs that segment after segment
/// reads are uploaded once instead.
class UploadedInputs {
 public:
  UploadedInputs(Call& call, std::span<const Tensor> inputs);

  /// What a run is to read in place of `tensors`. It is valid until the next.
  std::span<const Tensor> in_place_of(std::span<const Tensor> tensors);

 private:
  struct Input {
    Tensor on_host;
    bool was_read = false;
    Tensor on_device = {};
  };

  Call& call_;
  std::vector<Input> inputs_;
  std::vector<Tensor> replaced_;
  bool has_run_ = false;
};

}  // namespace headrace::runtime
