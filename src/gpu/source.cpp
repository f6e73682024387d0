#include "gpu/source.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "ir/scalar_ops.h"

namespace headrace::gpu {

std::string type_name(DType dtype) {
  if (dtype == DType::boolean) return "boolean";
  if (dtype == DType::bf16) return "bf16";
  const char* family = is_unsigned(dtype) ? "u" : "i";
  return text("{}{}", is_float(dtype) ? "f" : family, 8 * size_of(dtype));
}

uint64_t bits_of_number(DType dtype, double real, int64_t integer) {
  if (dtype == DType::f64) return std::bit_cast<uint64_t>(real);
  if (is_float(dtype)) return std::bit_cast<uint32_t>(static_cast<float>(real));
  return static_cast<uint64_t>(integer);
}

uint64_t bits_of_identity(ir::ReduceOp op, DType dtype) {
  const int64_t integer = with_type(dtype, [&]<class T>() -> int64_t {
    if constexpr (std::is_integral_v<T>) return static_cast<int64_t>(ir::reduce_identity<T>(op));
    return 0;
  });
  return bits_of_number(dtype, ir::reduce_identity<double>(op), integer);
}

std::string Source::size(const Dim& dim) { return text("Index({})", integer(dim)); }

std::string Source::integer(const Dim& dim) {
  if (dim.is_constant()) return text("i64({}UL)", static_cast<uint64_t>(dim.sample()));
  const auto found = std::ranges::find(recipe_.sizes, dim.key(), &Dim::key);
  const auto slot = found - recipe_.sizes.begin();
  if (found == recipe_.sizes.end()) recipe_.sizes.push_back(dim);
  return text("args.sizes[{}]", slot);
}

std::string Source::number(DType dtype, double real, int64_t integer) const {
  return from_bits(dtype, text("{:#x}UL", bits_of_number(dtype, real, integer)));
}

std::string Source::argument(DType dtype, double real, int64_t integer) {
  recipe_.sizes.emplace_back(static_cast<int64_t>(bits_of_number(dtype, real, integer)));
  return from_bits(dtype, text("args.sizes[{}]", recipe_.sizes.size() - 1));
}

std::string Source::site_number(IndexSite site) {
  recipe_.sites.push_back(std::move(site));
  return text("args.first_site + {}", recipe_.sites.size() - 1);
}

std::string Source::untyped_pointer(const MemoryRef& place) {
  recipe_.pointers.push_back(place);
  return text("args.pointers[{}]", recipe_.pointers.size() - 1);
}

std::string Source::split(std::string_view index, std::span<const Dim> shape) {
  std::string code;
  for (size_t axis = shape.size(); axis-- > 0;) {
    code += text("    const Index p{} = {};\n", axis,
                 axis == 0 ? std::string(index) : text("peel({}, {})", index, size(shape[axis])));
  }
  return code;
}

std::string Source::offset(std::span<const Dim> strides) {
  std::vector<std::string> terms;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!strides[axis].is(0)) terms.push_back(text("p{} * {}", axis, size(strides[axis])));
  }
  return terms.empty() ? "Index(0)" : text("({})", join(terms, " + "));
}

}  // namespace headrace::gpu
