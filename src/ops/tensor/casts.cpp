// From any element type to any other.
#include "ops/tensor/casts.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/elements.h"
#include "lower/small_types.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

/// The widest type of the same kind, which numbers are read and written in.
DType widest(DType dtype) {
  if (dtype == DType::u64) return dtype;
  return is_integer(dtype) || is_small_integer(dtype) || dtype == DType::boolean ? DType::i64
                                                                                 : DType::f64;
}

// As ONNX Runtime spells them.
std::string spelled(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number < 0 ? "-INF" : "INF";
  return text("{:.8g}", number);
}

Tensors write_numbers(std::span<const Tensor> inputs, StepContext& /*context*/) {
  const Tensor& numbers = inputs[0];
  std::vector<std::string> words;
  if (is_float(numbers.dtype())) {
    for (const double number : to_reals(numbers)) words.push_back(spelled(number));
  } else {
    for (const int64_t number : to_integers(numbers)) {
      words.push_back(numbers.dtype() == DType::u64 ? std::to_string(static_cast<uint64_t>(number))
                                                    : std::to_string(number));
    }
  }
  return {from_strings(numbers.shape(), std::move(words))};
}

template <class T>
T parsed(std::string_view word) {
  std::string_view digits = word;
  const auto is_space = [](unsigned char c) { return std::isspace(c) != 0; };
  while (!digits.empty() && is_space(digits.back())) digits.remove_suffix(1);
  while (!digits.empty() && is_space(digits.front())) digits.remove_prefix(1);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  T number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error == std::errc() && end == digits.end()) return number;
  if constexpr (std::is_integral_v<T>) {
    if (error != std::errc::result_out_of_range) return convert<T>(parsed<double>(word));
  }
  fail(ErrorKind::invalid_argument, "the string '{}' is {}", word,
       error == std::errc::result_out_of_range ? "out of range" : "not a number");
}

template <class T, DType kType>
Tensors read_numbers(std::span<const Tensor> inputs, StepContext& /*context*/) {
  const Tensor numbers(kType, inputs[0].shape());
  std::ranges::transform(inputs[0].elements<std::string>(), numbers.elements<T>().begin(),
                         parsed<T>);
  return {numbers};
}

Opaque number_reader(DType dtype) {
  if (dtype == DType::i64) return {read_numbers<int64_t, DType::i64>};
  return {dtype == DType::u64 ? read_numbers<uint64_t, DType::u64>
                              : read_numbers<double, DType::f64>};
}

Value lower_cast(const Node& node) {
  return cast_to(node, node.any_input(0), node.any_type_attr("to"));
}
Value lower_cast_like(const Node& node) {
  return cast_to(node, node.any_input(0), node.any_input(1).dtype());
}

// Back ends compute on half types in float32, which would not keep a NaN's bits. So where a float
// is involved the value is stored, and its memory is given the other type.
Value lower_bit_cast(const Node& node) {
  const Value& x = node.any_input(0);
  const DType dtype = node.any_type_attr("to");
  const DType storage = storage_type(dtype);
  if (!is_plain(x.dtype()) || !is_plain(dtype) || bits_of(x.dtype()) != bits_of(dtype)) {
    fail(ErrorKind::invalid_model, "the bits of {} cannot be read as {}", x.dtype(), dtype);
  }
  if (x.dtype() == dtype) return x;
  if (bits_of(dtype) < 8) {
    const Value bits =
        cast(storage_of(x), DType::u8) & ir::scalar((1 << bits_of(dtype)) - 1, DType::u8);
    return is_small_integer(dtype) ? encoded(bits, dtype) : labelled(bits, dtype);
  }
  const auto is_whole = [](DType type) { return is_integer(type) || type == DType::boolean; };
  if (is_whole(storage_type(x.dtype())) && is_whole(storage)) {
    return labelled(cast(storage_of(x), storage), dtype);
  }
  const auto step = [dtype](std::span<const Tensor> inputs, StepContext& /*context*/) {
    return Tensors{reinterpreted(inputs[0], dtype)};
  };
  return node.run({step, {Side::anywhere}}, {x}).front();
}

constexpr auto kOperators = std::to_array<Operator>({
    {"BitCast", lower_bit_cast, 1, "to"},
    {"Cast", lower_cast, 1, "to saturate round_mode", 6},
    {"CastLike", lower_cast_like, 2, "saturate round_mode"},
});

}  // namespace

Value cast_to(const Node& node, Value x, DType dtype) {
  if (x.dtype() == dtype && !is_small(dtype)) return x;
  if (x.dtype() == DType::string) x = node.run(number_reader(widest(dtype)), {x}).front();
  x = decoded(x);
  if (dtype == DType::string && is_computable(x.dtype())) {
    return node.run({write_numbers}, {x}).front();
  }
  const auto mode = node.choice_attr("round_mode", {"up", "down", "nearest"});
  Rounding rounding{node.flag_attr("saturate", true)};
  if (mode != "up") rounding.mode = mode == "down" ? Rounding::Mode::down : Rounding::Mode::nearest;
  return encoded(x, dtype, rounding);
}

std::span<const Operator> cast_operators() { return kOperators; }

}  // namespace headrace::ops
