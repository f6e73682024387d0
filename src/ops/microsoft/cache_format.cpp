#include "ops/microsoft/cache_format.h"

#include "lower/small_types.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

/// A cache of uint8 holds two values of 4 bits in a byte, each raised by this.
constexpr int kNibbleZero = 8;

}  // namespace

CacheFormat::CacheFormat(const Node& node, const std::string& kind, size_t cache, size_t scales,
                         const Value& fresh)
    : real_type_(fresh.dtype()), cache_type_(fresh.dtype()), head_size_(fresh.dim(3)) {
  const std::string_view granularity =
      node.choice_attr(kind + "_quant_type", {"NONE", "PER_TENSOR", "PER_CHANNEL"});
  if (granularity == "NONE") {
    if (node.has_input(cache)) node.input(cache);
    return;
  }
  const int64_t bits = node.int_attr("kv_cache_bit_width", 8);
  cache_type_ = node.has_input(cache) ? node.any_input(cache).dtype()
                : bits == 4           ? DType::u8
                                      : DType::i8;
  const bool is_known = bits == 4 ? cache_type_ == DType::u8
                                  : cache_type_ == DType::i8 || cache_type_ == DType::f8e4m3fn;
  if (!is_known)
    fail(ErrorKind::unsupported, "a cache of {} with {} bits is not supported", cache_type_, bits);
  const Value given = cast(node.input(scales), DType::f32);
  const Shape shape = granularity == "PER_TENSOR" ? Shape{} : Shape{fresh.dim(1), 1, head_size_};
  if (given.element_count() != product(shape)) {
    fail(ErrorKind::invalid_argument, "{}_scale has shape {}, which does not fill {}", kind,
         given.shape(), shape);
  }
  scales_ = reshape(given, shape);
}

Value CacheFormat::stored(const Value& x) const {
  if (!is_quantized()) return x;
  const Value steps = select(equal(scales_, like(scales_, 0)), like(scales_, 1), scales_);
  if (is_small(cache_type_)) return storage_of(encoded(widened(x) / steps, cache_type_));
  if (cache_type_ == DType::i8)
    return quantized(widened(x), steps, ir::integer_scalar(0, DType::i8));
  const Value raised = quantized(widened(x), steps, ir::integer_scalar(kNibbleZero, DType::u8));
  const Value nibbles = minimum(raised, like(raised, 2 * kNibbleZero - 1));
  return packed(ir::padded_to_multiple(nibbles, 3, 2), 4);
}

Value CacheFormat::loaded(const Value& stored) const {
  if (!is_quantized()) return stored;
  const Value steps = cache_type_ == DType::u8
                          ? cast(unpacked(stored, 4, head_size_), DType::f32) - kNibbleZero
                          : cast(decoded(labelled(stored)), DType::f32);
  return cast(steps * scales_, real_type_);
}

Value CacheFormat::labelled(const Value& stored) const {
  return is_small(cache_type_) ? lower::labelled(stored, cache_type_) : stored;
}

}  // namespace headrace::ops
