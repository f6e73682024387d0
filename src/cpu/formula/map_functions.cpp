#include "cpu/formula/map_functions.h"

#include <utility>

#include "cpu/formula/computed_type.h"
#include "cpu/simd/array_routines.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

using ir::MapOp;

constexpr bool compares(MapOp op) {
  return op == MapOp::is_nan || (op >= MapOp::equal && op <= MapOp::less_equal);
}

// Flattened, so that the switch over operations is resolved here and not for each element.
template <class T, MapOp Op>
[[gnu::flatten]] void map_elements(const void* const* arguments, void* result, int64_t count) {
  using Result = std::conditional_t<compares(Op), bool, T>;
  const auto* a = static_cast<const T*>(arguments[0]);
  const auto* b = static_cast<const T*>(arguments[Op < MapOp::add ? 0 : 1]);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Result*>(result)[i] = static_cast<Result>(ir::map_scalar<T>(Op, a[i], b[i]));
  }
}

template <class T, size_t Index>
constexpr MapFunction table_entry() {
  constexpr auto kOp = static_cast<MapOp>(Index);
  if constexpr (std::is_integral_v<T> && kOp >= MapOp::floor && kOp <= MapOp::is_nan) {
    return nullptr;
  } else {
    return map_elements<T, kOp>;
  }
}

template <class T, size_t... Index>
MapFunction look_up(MapOp op, std::index_sequence<Index...> /*operations*/) {
  static constexpr std::array kTable{table_entry<T, Index>()...};
  return kTable.at(static_cast<size_t>(op));
}

template <class From, class To>
void cast_elements(const void* const* arguments, void* result, int64_t count) {
  const auto* x = static_cast<const From*>(arguments[0]);
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(result)[i] = convert<To>(x[i]);
}

template <DType Half>
void round_elements(const void* const* arguments, void* result, int64_t count) {
  const simd::Routines& routines = simd::routines();
  std::array<uint16_t, 256> halves;  // NOLINT(*-member-init)
  for (int64_t i = 0; i < count; i += std::ssize(halves)) {
    const int64_t length = std::min(count - i, std::ssize(halves));
    routines.narrow(Half, static_cast<const float*>(arguments[0]) + i, halves.data(), length);
    routines.widen(Half, halves.data(), static_cast<float*>(result) + i, length);
  }
}

}  // namespace

MapFunction map_function(MapOp op, DType dtype) {
  if (dtype == DType::f32) {
    if (const MapFunction vectorised = simd::routines().find_map(op)) return vectorised;
  }
  if (const MapFunction typed = simd::array_routines().find_map(op, dtype)) return typed;
  return with_computed_type(dtype, [&]<class T>() -> MapFunction {
    return look_up<T>(op, std::make_index_sequence<static_cast<size_t>(MapOp::select)>());
  });
}

MapFunction cast_function(DType from, DType to) {
  from = accumulation_type(from);
  to = accumulation_type(to);
  if (const MapFunction vectorised = simd::routines().find_cast(from, to)) return vectorised;
  if (const MapFunction typed = simd::array_routines().find_cast(from, to)) return typed;
  return with_computed_type(from, [&]<class From> {
    return with_computed_type(to,
                              []<class To>() -> MapFunction { return cast_elements<From, To>; });
  });
}

MapFunction rounding_function(DType half) {
  return half == DType::f16 ? round_elements<DType::f16> : round_elements<DType::bf16>;
}

}  // namespace headrace::cpu
