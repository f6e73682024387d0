#include "lower/arrays.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"

namespace headrace::lower {
namespace {

using Extents = std::vector<int64_t>;

std::byte* address(const Tensor& array, int64_t position) {
  return static_cast<std::byte*>(array.data()) + position * size_of(array.dtype());
}

Tensor view(const Tensor& array, int64_t position, Extents shape) {
  return {array.dtype(), std::move(shape), address(array, position), array.device(),
          std::make_shared<Tensor>(array)};
}

void copy_run(const Tensor& source, int64_t from, const Tensor& target, int64_t to, int64_t count) {
  if (source.dtype() == DType::string) {
    std::copy_n(static_cast<const std::string*>(source.data()) + from, count,
                static_cast<std::string*>(target.data()) + to);
  } else if (count > 0) {
    std::memcpy(address(target, to), address(source, from), count * size_of(source.dtype()));
  }
}

void copy_array(const Tensor& source, const Tensor& target, StepContext& context) {
  is_plain(source.dtype()) ? context.copy(source, target)
                           : copy_run(source, 0, target, 0, source.element_count());
}

Tensor allocate(DType dtype, Extents shape, StepContext& context) {
  return is_plain(dtype) ? context.allocate(context.device(), dtype, std::move(shape))
                         : Tensor(dtype, std::move(shape));
}

int64_t count_before(const Extents& shape, int axis) {
  return count_elements(std::span(shape).first(axis));
}

int64_t count_from(const Extents& shape, int axis) {
  return count_elements(std::span(shape).subspan(axis));
}

Extents with_size(Extents shape, int axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

}  // namespace

Tensor block_of(const Tensor& array, int axis, int64_t start, int64_t count) {
  const Extents& shape = array.shape();
  const int64_t outer = count_before(shape, axis);
  const int64_t inner = count_from(shape, axis + 1);
  if (outer == 1) return view(array, start * inner, with_size(shape, axis, count));
  Tensor block(array.dtype(), with_size(shape, axis, count));
  for (int64_t i = 0; i < outer && count * inner > 0; ++i) {
    copy_run(array, (i * shape[axis] + start) * inner, block, i * count * inner, count * inner);
  }
  return block;
}

Tensor row_of(const Tensor& array, int64_t index) {
  const Extents& shape = array.shape();
  return view(array, index * count_from(shape, 1), {shape.begin() + 1, shape.end()});
}

Tensor joined(std::span<const Tensor> parts, int axis, StepContext& context) {
  const Tensor& first = parts.front();
  Extents shape = with_size(first.shape(), axis, 0);
  for (const Tensor& part : parts) {
    if (part.dtype() != first.dtype() || part.shape().size() != shape.size() ||
        with_size(part.shape(), axis, shape[axis]) != shape) {
      fail(ErrorKind::invalid_argument, "{} {} and {} {} differ in more than axis {}",
           first.dtype(), first.shape(), part.dtype(), part.shape(), axis);
    }
    shape[axis] += part.shape()[axis];
  }
  const int64_t outer = count_before(shape, axis), width = count_from(shape, axis);
  Tensor whole =
      outer == 1 ? allocate(first.dtype(), shape, context) : Tensor(first.dtype(), shape);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    const int64_t count = count_from(part.shape(), axis);
    if (outer == 1) {
      copy_array(part, view(whole, start, part.shape()), context);
    } else if (count > 0) {
      const Tensor source = context.to_host(part);
      for (int64_t i = 0; i < outer; ++i) {
        copy_run(source, i * count, whole, i * width + start, count);
      }
    }
    start += count;
  }
  return whole;
}

Tensor picked(const Tensor& array, std::span<const int64_t> positions, Extents shape) {
  Tensor result(array.dtype(), std::move(shape));
  expect(std::ssize(positions) == result.element_count(), "a position for each element");
  if (is_plain(array.dtype())) std::memset(result.data(), 0, result.byte_count());
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    if (positions[i] >= array.element_count()) {
      fail(ErrorKind::invalid_model, "operands must have one type, but only some are {}",
           array.dtype());
    }
    if (positions[i] >= 0) copy_run(array, positions[i], result, i, 1);
  }
  return result;
}

int64_t only_integer(const Tensor& array, const char* what) {
  if (array.element_count() != 1 || !is_computable(array.dtype()) || is_float(array.dtype())) {
    fail(ErrorKind::invalid_argument, "{} must be one integer or boolean, but is {} {}", what,
         array.dtype(), array.shape());
  }
  return to_integers(array).front();
}

void Stack::push(const Tensor& array, StepContext& context) {
  if (!is_array(array.dtype())) {
    fail(ErrorKind::invalid_model, "only tensors can be stacked, not a {}", array.dtype());
  }
  if (count_ == 0) {
    Extents shape = array.shape();
    shape.insert(shape.begin(), std::max<int64_t>(expected_, 1));
    rows_ = allocate(array.dtype(), std::move(shape), context);
  } else if (count_ == rows_.shape()[0]) {
    const Tensor full = rows_;
    rows_ = allocate(full.dtype(), with_size(full.shape(), 0, 2 * count_), context);
    copy_array(full, result(), context);
  }
  const Tensor row = row_of(rows_, count_);
  if (row.dtype() != array.dtype() || row.shape() != array.shape()) {
    fail(ErrorKind::invalid_argument, "item {} to be stacked is {} {}, but the first is {} {}",
         count_, array.dtype(), array.shape(), row.dtype(), row.shape());
  }
  copy_array(array, row, context);
  ++count_;
}

}  // namespace headrace::lower
