#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <utility>

#include "gil.h"
#include "headrace/system.h"
#include "owners.h"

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
    {DType::c64, Code::Complex, 64},
    {DType::c128, Code::Complex, 128},
});

Tensor with_type(const Tensor& tensor, DType dtype) {
  if (!is_plain(dtype) || !is_plain(tensor.dtype()) || size_of(dtype) != size_of(tensor.dtype())) {
    throw Error(ErrorKind::invalid_argument,
                "cannot read " + to_string(tensor.dtype()) + " as " + to_string(dtype));
  }
  return {dtype, tensor.shape(), tensor.data(), tensor.device(), std::make_shared<Tensor>(tensor)};
}

/// Text if the bytes are UTF-8, and otherwise the bytes themselves.
nb::object to_python(const std::string& word) {
  if (PyObject* text = PyUnicode_DecodeUTF8(word.data(), std::ssize(word), nullptr))
    return nb::steal(text);
  PyErr_Clear();
  return nb::bytes(word.data(), word.size());
}

Tensor from_strings(const nb::list& words, std::vector<int64_t> shape) {
  const Tensor vector(DType::string, {static_cast<int64_t>(words.size())});
  auto next = vector.elements<std::string>().begin();
  for (const nb::handle word : words) {
    if (nb::bytes bytes; nb::isinstance<nb::bytes>(word) && nb::try_cast(word, bytes)) {
      next->assign(bytes.c_str(), bytes.size());
    } else if (!nb::try_cast(word, *next)) {
      throw nb::type_error(nb::repr(word).c_str());
    }
    ++next;
  }
  return vector.reshaped(std::move(shape));
}

/// The elements as Python objects.
nb::list to_list(const Tensor& tensor) {
  nb::list list;
  if (tensor.dtype() == DType::string) {
    for (const std::string& word : tensor.elements<std::string>()) list.append(to_python(word));
  } else {
    list = nb::cast<nb::list>(to_numpy(tensor).attr("tolist")());
  }
  return list;
}

nb::dict to_dict(const nb::list& keys, const Tensor& values) {
  nb::dict dict;
  const nb::object objects = values.dtype() == DType::f32 ? nb::object() : to_list(values);
  size_t i = 0;
  for (const nb::handle key : keys) {
    dict[key] = objects ? nb::object(objects[i]) : nb::float_(values.elements<float>()[i]);
    ++i;
  }
  return dict;
}

// A classifier gives a map for each row, all with the same keys.
nb::list from_sequence(const Tensor& sequence) {
  nb::list items, keys;
  const Tensor* last_keys = nullptr;
  for (const Tensor& item : sequence.items()) {
    if (item.dtype() != DType::map) {
      items.append(to_numpy(item));
      continue;
    }
    if (last_keys == nullptr || last_keys->data() != item.keys().data() ||
        last_keys->shape() != item.keys().shape()) {
      last_keys = &item.keys();
      keys = to_list(item.keys());
    }
    items.append(to_dict(keys, item.values()));
  }
  return items;
}

// NumPy lacks these types: the bits cross as integers, and ml_dtypes then gives them their type.
nb::object from_bits(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  nb::object bits = to_numpy(with_type(tensor, size_of(dtype) == 1 ? DType::u8 : DType::u16));
  if (dtype == DType::i4 || dtype == DType::i2) {
    // There the unused bits are zero.
    bits = nb::module_::import_("numpy").attr("asarray")(
        bits & nb::int_(dtype == DType::i4 ? 15 : 3), "uint8");
  }
  return bits.attr("view")(nb::module_::import_("ml_dtypes").attr(to_string(dtype).c_str()));
}

template <class... Constraints>
std::optional<Tensor> share(nb::handle array) {
  const auto view = make_owner<nb::ndarray<nb::ro, nb::c_contig, Constraints...>>();
  if (!nb::try_cast(array, *view, /*convert=*/false) || !view->is_valid()) return std::nullopt;
  const auto* type = std::ranges::find(kElementTypes, view->dtype(), &ElementType::theirs);
  if (type == kElementTypes.end()) return std::nullopt;
  if (reinterpret_cast<uintptr_t>(view->data()) % view->itemsize() != 0) return std::nullopt;
  const int place = view->device_type();
  const bool is_on_gpu =
      place == nb::device::cuda::value || place == nb::device::cuda_managed::value;
  if (!is_on_gpu && place != nb::device::cpu::value && place != nb::device::cuda_host::value)
    return std::nullopt;
  return Tensor(type->ours, {view->shape_ptr(), view->shape_ptr() + view->ndim()},
                const_cast<void*>(view->data()),
                is_on_gpu ? Device::cuda(view->device_id()) : Device::cpu(), view);
}

template <class Framework>
nb::object export_as(Tensor tensor, nb::dlpack::dtype type) {
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  void* const data = tensor.data();
  const Device device = tensor.device();
  const int place = device == Device::cpu() ? nb::device::cpu::value : nb::device::cuda::value;
  const nb::object owner = nb::cast(std::move(tensor));
  return nb::ndarray<Framework>(data, shape.size(), shape.data(), owner, nullptr, type, place,
                                device.index)
      .cast();
}

nb::object to_dlpack(const Tensor& tensor) {
  if (tensor.device().kind == Device::Kind::vulkan)
    throw nb::buffer_error("DLPack cannot share a Vulkan tensor; copy it with numpy()");
  const auto* type = std::ranges::find(kElementTypes, tensor.dtype(), &ElementType::ours);
  if (type == kElementTypes.end())
    throw nb::buffer_error(("DLPack cannot carry " + to_string(tensor.dtype())).c_str());
  return export_as<nb::array_api>(tensor, type->theirs);
}

}  // namespace

std::optional<Tensor> borrow(nb::handle array) { return share<nb::device::cpu>(array); }

nb::object to_numpy(Tensor tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::none) return nb::none();
  if (dtype == DType::sequence) return from_sequence(tensor);
  if (dtype == DType::map) return to_dict(to_list(tensor.keys()), tensor.values());
  if (dtype == DType::string) {
    return nb::module_::import_("numpy")
        .attr("array")(to_list(tensor), "O")
        .attr("reshape")(tensor.shape());
  }
  if (tensor.device() != Device::cpu()) {
    tensor = without_gil([&] { return copy_to(tensor, Device::cpu()); });
  }
  const auto* type = std::ranges::find(kElementTypes, dtype, &ElementType::ours);
  if (type == kElementTypes.end() || dtype == DType::bf16) return from_bits(tensor);
  return export_as<nb::numpy>(std::move(tensor), type->theirs);
}

void define_values(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType");
  for (int number = 0; number <= static_cast<int>(DType::f6e3m2); ++number) {
    dtypes.value(to_string(static_cast<DType>(number)).c_str(), static_cast<DType>(number));
  }
  dtypes.value("sequence", DType::sequence).value("map", DType::map);

  module.def("with_type", &with_type)
      .def("from_dlpack", &share<>)
      .def("to_dlpack", &to_dlpack)
      .def("make_strings", &from_strings)
      .def("make_sequence", &Tensor::sequence)
      .def("make_map", &Tensor::map)
      .def("make_none", &Tensor::none)
      .def("onnx_type_name", &onnx_type_name)
      .def("onnx_type_name", [](DType dtype) { return onnx_type_name({"", dtype, std::nullopt}); });
}

}  // namespace headrace::python
