#include "arrays.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <utility>

namespace nb = nanobind;

namespace headrace::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct ElementType {
  DType ours;
  nb::dlpack::dtype theirs;

  constexpr ElementType(DType dtype, Code code, uint8_t bits)
      : ours(dtype), theirs{static_cast<uint8_t>(code), bits, 1} {}
};

constexpr auto kElementTypes = std::to_array<ElementType>({
    {DType::f32, Code::Float, 32},
    {DType::i64, Code::Int, 64},
    {DType::f16, Code::Float, 16},
    {DType::f64, Code::Float, 64},
    {DType::bf16, Code::Bfloat, 16},
    {DType::i32, Code::Int, 32},
    {DType::i16, Code::Int, 16},
    {DType::i8, Code::Int, 8},
    {DType::u64, Code::UInt, 64},
    {DType::u32, Code::UInt, 32},
    {DType::u16, Code::UInt, 16},
    {DType::u8, Code::UInt, 8},
    {DType::boolean, Code::Bool, 8},
});

}  // namespace

std::optional<Tensor> borrow(nb::handle array) {
  using DenseArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
  const auto view = std::make_shared<DenseArray>();
  if (!nb::try_cast(array, *view, /*convert=*/false) || !view->is_valid()) return std::nullopt;
  const auto* type = std::ranges::find(kElementTypes, view->dtype(), &ElementType::theirs);
  if (type == kElementTypes.end()) return std::nullopt;
  if (reinterpret_cast<uintptr_t>(view->data()) % view->itemsize() != 0) return std::nullopt;
  return Tensor(type->ours, {view->shape_ptr(), view->shape_ptr() + view->ndim()},
                const_cast<void*>(view->data()), Device::cpu(), view);
}

nb::object to_numpy(Tensor tensor) {
  // NumPy has no bfloat16 of its own: the bits cross as integers and get their type afterwards.
  const bool is_bfloat = tensor.dtype() == DType::bf16;
  const auto* type =
      std::ranges::find(kElementTypes, is_bfloat ? DType::u16 : tensor.dtype(), &ElementType::ours);
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  void* const data = tensor.data();
  const nb::object owner = nb::cast(std::move(tensor));
  nb::object array =
      nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, type->theirs).cast();
  if (!is_bfloat) return array;
  return array.attr("view")(nb::module_::import_("ml_dtypes").attr("bfloat16"));
}

}  // namespace headrace::python
