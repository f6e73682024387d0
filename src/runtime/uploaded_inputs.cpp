#include "runtime/uploaded_inputs.h"

#include <algorithm>
#include <utility>

namespace headrace::runtime {
namespace {

/// A smaller tensor costs a run next to nothing.
constexpr size_t kFewestBytes = 4096;

}  // namespace

UploadedInputs::UploadedInputs(Call& call, std::span<const Tensor> inputs) : call_(call) {
  if (call.device() == Device::cpu()) return;
  for (const Tensor& input : inputs) {
    if (input.device() == Device::cpu() && is_plain(input.dtype()) &&
        input.byte_count() >= kFewestBytes)
      inputs_.push_back({input});
  }
}

std::span<const Tensor> UploadedInputs::in_place_of(std::span<const Tensor> tensors) {
  // The first run is usually the only one, and is handed every input whether it reads it or not.
  if (inputs_.empty() || !std::exchange(has_run_, true)) return tensors;
  replaced_.assign(tensors.begin(), tensors.end());
  for (Tensor& tensor : replaced_) {
    const auto found = std::ranges::find_if(inputs_, [&](const Input& input) {
      return input.on_host.data() == tensor.data() && tensor.device() == Device::cpu() &&
             input.on_host.dtype() == tensor.dtype() && input.on_host.shape() == tensor.shape();
    });
    if (found == inputs_.end() || !std::exchange(found->was_read, true)) continue;
    if (found->on_device.data() == nullptr) found->on_device = call_.to_device(tensor);
    tensor = found->on_device;
  }
  return replaced_;
}

}  // namespace headrace::runtime
