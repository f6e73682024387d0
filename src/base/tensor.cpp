#include "headrace/tensor.h"

#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace headrace {

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : text("cuda:{}", device.index);
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      element_count_(count_elements(shape_)),
      owner_(allocate_host(byte_count())) {
  data_ = owner_.get();
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, void* data, Device device,
               std::shared_ptr<void> owner)
    : dtype_(dtype),
      device_(device),
      shape_(std::move(shape)),
      element_count_(count_elements(shape_)),
      data_(data),
      owner_(std::move(owner)) {
  if (data == nullptr && element_count_ > 0) {
    fail(ErrorKind::invalid_argument, "a tensor of shape {} was given a null pointer", shape_);
  }
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  if (count_elements(shape) != element_count_) {
    fail(ErrorKind::invalid_argument, "cannot reshape {} to {}", shape_, shape);
  }
  return {dtype_, std::move(shape), data_, device_, owner_};
}

void Tensor::require_host_elements(size_t element_size) const {
  if (device_ != Device::cpu()) {
    fail(ErrorKind::invalid_argument, "the tensor is on {}; copy it to the CPU to read it",
         device_);
  }
  if (element_size != size_of(dtype_)) {
    fail(ErrorKind::invalid_argument, "cannot read {} elements as a type of {} bytes", dtype_,
         element_size);
  }
}

}  // namespace headrace
