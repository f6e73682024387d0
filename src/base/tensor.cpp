#include "headrace/tensor.h"

#include <atomic>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace headrace {
namespace {

void require_array(DType dtype) {
  if (!is_array(dtype)) fail(ErrorKind::invalid_argument, "a {} is not an array", dtype);
}

/// Slots that a sequence shares with those made by appending to it. None is written twice.
struct Slots {
  std::vector<Tensor> tensors;
  std::atomic<size_t> taken = 0;
};

}  // namespace

/// The items of a sequence, or the keys and values of a map.
struct Tensor::Parts {
  explicit Parts(std::vector<Tensor> tensors, size_t spare = 0) : count(tensors.size()) {
    slots = std::make_shared<Slots>();
    slots->tensors = std::move(tensors);
    slots->tensors.resize(count + spare);
    slots->taken = count;
  }

  std::shared_ptr<Slots> slots;
  size_t count;
};

std::string to_string(Device device) {
  if (device.kind == Device::Kind::cpu) return "cpu";
  return text("{}:{}", device.kind == Device::Kind::cuda ? "cuda" : "vulkan", device.index);
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype), shape_(std::move(shape)), element_count_(count_elements(shape_)) {
  require_array(dtype);
  owner_ = allocate_host(byte_count());
  data_ = owner_.get();
  if (dtype != DType::string) return;
  std::uninitialized_default_construct_n(static_cast<std::string*>(data_), element_count_);
  owner_ = {data_, [memory = owner_, count = element_count_](void* strings) {
              std::destroy_n(static_cast<std::string*>(strings), count);
            }};
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, void* data, Device device,
               std::shared_ptr<void> owner)
    : dtype_(dtype),
      device_(device),
      shape_(std::move(shape)),
      element_count_(count_elements(shape_)),
      data_(data),
      owner_(std::move(owner)) {
  require_array(dtype);
  if (dtype == DType::string && device != Device::cpu()) {
    fail(ErrorKind::invalid_argument, "strings cannot lie on {}", device);
  }
  if (data == nullptr && element_count_ > 0) {
    fail(ErrorKind::invalid_argument, "a tensor of shape {} was given a null pointer", shape_);
  }
}

Tensor::Tensor(std::shared_ptr<Parts> parts, DType dtype)
    : dtype_(dtype), shape_(), element_count_(1), owner_(std::move(parts)) {}

Tensor Tensor::sequence(std::vector<Tensor> items) {
  return {std::make_shared<Parts>(std::move(items)), DType::sequence};
}

Tensor Tensor::map(Tensor keys, Tensor values) {
  if (keys.shape().size() != 1 || keys.shape() != values.shape()) {
    fail(ErrorKind::invalid_argument,
         "a map needs vectors of one length, not keys of shape {} and values of shape {}",
         keys.shape(), values.shape());
  }
  if (keys.device() != Device::cpu() || values.device() != Device::cpu()) {
    fail(ErrorKind::invalid_argument, "a map's keys and values must lie on the CPU");
  }
  std::vector<Tensor> halves;
  halves.reserve(2);
  halves.push_back(std::move(keys));
  halves.push_back(std::move(values));
  return {std::make_shared<Parts>(std::move(halves)), DType::map};
}

Tensor Tensor::none() { return {std::shared_ptr<Parts>(), DType::none}; }

const Tensor::Parts& Tensor::parts(DType expected) const {
  if (dtype_ != expected) {
    fail(ErrorKind::invalid_argument, "expected a {}, but the value is of type {}", expected,
         dtype_);
  }
  return *static_cast<const Parts*>(owner_.get());
}

std::span<const Tensor> Tensor::items() const {
  const Parts& sequence = parts(DType::sequence);
  return {sequence.slots->tensors.data(), sequence.count};
}

Tensor Tensor::appended(Tensor item) const {
  auto longer = std::make_shared<Parts>(parts(DType::sequence));
  size_t count = longer->count;
  // The first to append takes the spare slot. A nested sequence might own these very slots.
  if (item.dtype() == DType::sequence || count == longer->slots->tensors.size() ||
      !longer->slots->taken.compare_exchange_strong(count, count + 1)) {
    *longer = Parts({items().begin(), items().end()}, longer->count + 1);
    ++longer->slots->taken;
  }
  longer->slots->tensors[longer->count++] = std::move(item);
  return {std::move(longer), DType::sequence};
}

const Tensor& Tensor::keys() const { return parts(DType::map).slots->tensors[0]; }
const Tensor& Tensor::values() const { return parts(DType::map).slots->tensors[1]; }

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  if (count_elements(shape) != element_count_) {
    fail(ErrorKind::invalid_argument, "cannot reshape {} to {}", shape_, shape);
  }
  return {dtype_, std::move(shape), data_, device_, owner_};
}

void Tensor::require_host_elements(size_t element_size) const {
  require_array(dtype_);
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
