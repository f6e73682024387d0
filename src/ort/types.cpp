// Descriptions of types and shapes.
#include <algorithm>
#include <array>

#include "api.h"

using headrace::DType;

OrtTypeInfo::OrtTypeInfo(headrace::TensorInfo info) {
  if (std::exchange(info.optional, false)) {
    optional = {std::move(info)};
  } else if (info.dtype == DType::sequence) {
    sequence = {info.contents.at(0)};
  } else if (info.dtype == DType::map) {
    map = {info.contents.at(0), info.contents.at(1)};
  } else {
    tensor = {std::move(info)};
  }
}

namespace headrace::ort {
namespace {

constexpr std::array kRenumbered{DType::u2, DType::i2, DType::f8e8m0};

TensorInfo describe(DType dtype, const std::vector<int64_t>& shape) {
  TensorInfo info{"", dtype, std::vector<Extent>()};
  for (const int64_t size : shape) info.shape->push_back({size, ""});
  return info;
}

TensorInfo describe(const Tensor& value) {
  TensorInfo info = describe(value.dtype(), value.shape());
  if (value.dtype() == DType::map)
    info.contents = {describe(value.keys()), describe(value.values())};
  if (value.dtype() == DType::sequence) {
    info.contents = {value.items().empty() ? describe(DType::none, {})
                                           : describe(value.items()[0])};
  }
  return info;
}

std::span<const Extent> axes_of(const OrtTensorTypeAndShapeInfo& type) {
  return type.info.shape ? std::span<const Extent>(*type.info.shape) : std::span<const Extent>();
}

template <class T>
const T* if_set(const std::optional<T>& part) {
  return part ? &*part : nullptr;
}

}  // namespace

int to_type_number(DType dtype) {
  if (static_cast<int>(dtype) < kFirstRenumberedType) return static_cast<int>(dtype);
  const auto* found = std::ranges::find(kRenumbered, dtype);
  return found == kRenumbered.end() ? 0 : kFirstRenumberedType + int(found - kRenumbered.begin());
}

DType to_dtype(int number) {
  if (number <= 0 || number >= kFirstRenumberedType + std::ssize(kRenumbered))
    refuse(std::to_string(number) + " is not the number of an element type");
  return number < kFirstRenumberedType ? static_cast<DType>(number)
                                       : kRenumbered[number - kFirstRenumberedType];
}

TensorInfo describe(const OrtValue& value) {
  return is_array(value.dtype) ? describe(value.dtype, value.shape) : describe(value.storage);
}

void api::GetTypeInfo(const OrtValue& value, OrtTypeInfo*& out) {
  out = value.dtype == DType::none ? nullptr : new OrtTypeInfo(describe(value));
}

void api::GetValueType(const OrtValue& value, int& out) {
  out = kUnknown;
  if (value.dtype != DType::none) GetOnnxTypeFromTypeInfo(OrtTypeInfo(describe(value)), out);
}

void api::GetTensorTypeAndShape(const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
  if (!is_array(value.dtype)) refuse("a " + to_string(value.dtype) + " has no shape");
  out = new OrtTensorTypeAndShapeInfo{describe(value)};
}

void api::GetTensorElementTypeAndShapeDataReference(const OrtValue& value, int& type,
                                                    const int64_t*& sizes, size_t& rank) {
  if (!is_array(value.dtype)) refuse("a " + to_string(value.dtype) + " has no shape");
  type = to_type_number(value.dtype);
  sizes = value.shape.data();
  rank = value.shape.size();
}

void api::GetOnnxTypeFromTypeInfo(const OrtTypeInfo& type, int& out) {
  out = kOptional;
  if (type.tensor) out = kTensor;
  if (type.sequence) out = kSequence;
  if (type.map) out = kMap;
}

void api::GetDenotationFromTypeInfo(const OrtTypeInfo& /*type*/, const char*& text,
                                    size_t& length) {
  text = "";
  length = 0;
}

void api::CastTypeInfoToTensorInfo(const OrtTypeInfo& type, const OrtTensorTypeAndShapeInfo*& out) {
  out = if_set(type.tensor);
}
void api::CastTypeInfoToMapTypeInfo(const OrtTypeInfo& type, const OrtMapTypeInfo*& out) {
  out = if_set(type.map);
}
void api::CastTypeInfoToSequenceTypeInfo(const OrtTypeInfo& type, const OrtSequenceTypeInfo*& out) {
  out = if_set(type.sequence);
}
void api::CastTypeInfoToOptionalTypeInfo(const OrtTypeInfo& type, const OrtOptionalTypeInfo*& out) {
  out = if_set(type.optional);
}

void api::GetMapKeyType(const OrtMapTypeInfo& map, int& out) {
  out = to_type_number(map.keys.dtype);
}
void api::GetMapValueType(const OrtMapTypeInfo& map, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(map.values);
}
void api::GetSequenceElementType(const OrtSequenceTypeInfo& sequence, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(sequence.item);
}
void api::GetOptionalContainedTypeInfo(const OrtOptionalTypeInfo& optional, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(optional.content);
}

void api::CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo*& out) {
  out = new OrtTensorTypeAndShapeInfo{{"", DType::f32, std::nullopt}};
}

void api::SetTensorElementType(OrtTensorTypeAndShapeInfo& type, int number) {
  type.info.dtype = number == 0 ? DType::none : to_dtype(number);
}

void api::SetDimensions(OrtTensorTypeAndShapeInfo& type, const int64_t* sizes, size_t rank) {
  std::vector<Extent> axes = type.info.shape.value_or(std::vector<Extent>());
  axes.resize(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t size = list(sizes, rank)[axis];
    axes[axis].size = size < 0 ? std::nullopt : std::optional(size);
  }
  type.info.shape = std::move(axes);
}

void api::SetSymbolicDimensions(OrtTensorTypeAndShapeInfo& type, const char** names, size_t count) {
  std::vector<Extent> axes = type.info.shape.value_or(std::vector<Extent>());
  axes.resize(std::max(axes.size(), count));
  for (size_t axis = 0; axis < count; ++axis)
    axes[axis].name = &required(list(names, count)[axis], "a name");
  type.info.shape = std::move(axes);
}

void api::GetTensorElementType(const OrtTensorTypeAndShapeInfo& type, int& out) {
  out = to_type_number(type.info.dtype);
}

bool api::TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo* type) {
  return type->info.shape.has_value();
}

void api::GetDimensionsCount(const OrtTensorTypeAndShapeInfo& type, size_t& out) {
  out = axes_of(type).size();
}

void api::GetDimensions(const OrtTensorTypeAndShapeInfo& type, int64_t* sizes, size_t room) {
  for (size_t axis = 0; axis < std::min(room, axes_of(type).size()); ++axis)
    list(sizes, room)[axis] = axes_of(type)[axis].size.value_or(-1);
}

void api::GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo& type, const char** names,
                                size_t room) {
  for (size_t axis = 0; axis < std::min(room, axes_of(type).size()); ++axis)
    list(names, room)[axis] = axes_of(type)[axis].name.c_str();
}

// With a free axis the count is -1, as in ONNX Runtime.
void api::GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo& type, size_t& out) {
  const auto is_free = [](const Extent& axis) { return !axis.size; };
  out = 1;
  for (const Extent& axis : axes_of(type)) out *= axis.size.value_or(1);
  if (std::ranges::any_of(axes_of(type), is_free)) out = SIZE_MAX;
}

}  // namespace headrace::ort
