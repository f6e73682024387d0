// Runs of cheap element-wise operations, on a few vectors that stay in registers throughout.
#pragma once

#include <cstring>

#include "cpu/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::simd::HWY_NAMESPACE {

// Integers travel as the bits of a float.
HWY_INLINE Words as_words(Vector v) { return hn::BitCast(kWordTag, v); }
HWY_INLINE Vector from_words(Words v) { return hn::BitCast(kTag, v); }

template <class Byte>
HWY_INLINE Vector load_bytes(const void* source, int64_t first, int64_t lanes) {
  const Byte* bytes = static_cast<const Byte*>(source) + first;
  std::array<Byte, kLanes> some{};
  if (lanes < kLanes) std::memcpy(some.data(), bytes, lanes);
  const hn::Rebind<Byte, Tag> tag;
  return from_words(hn::PromoteTo(kWordTag, hn::LoadU(tag, lanes < kLanes ? some.data() : bytes)));
}

template <class Byte>
HWY_INLINE void store_bytes(Vector v, void* target, int64_t first, int64_t lanes) {
  Byte* bytes = static_cast<Byte*>(target) + first;
  std::array<Byte, kLanes> some{};
  const hn::Rebind<Byte, Tag> tag;
  hn::StoreU(hn::DemoteTo(tag, as_words(v)), tag, lanes < kLanes ? some.data() : bytes);
  if (lanes < kLanes) std::memcpy(bytes, some.data(), lanes);
}

/// `Width` vectors from element `first` on. Only a lone vector may have fewer `lanes`.
template <int Width>
class ChainTile {
 public:
  HWY_INLINE ChainTile(int64_t first, int64_t lanes) : first_(first), lanes_(lanes) {}

  HWY_INLINE void run(const Chain& chain) {
    read(chain.source, chain.source_type);
    for (const Link& link : chain.links) apply(link, chain.values);
    write(chain.target, chain.target_type);
  }

 private:
  HWY_INLINE int64_t lanes() const { return Width == 1 ? lanes_ : kLanes; }

  template <class Visit>
  HWY_INLINE void each(const Visit& visit) {
    tile_.for_each([&](Vector& v, int, int64_t i) { visit(v, first_ + i); });
  }

  HWY_INLINE void read(const void* source, DType dtype) {
    if (dtype == DType::u8) {
      each([&](Vector& v, int64_t i) { v = load_bytes<uint8_t>(source, i, lanes()); });
    } else if (dtype == DType::i8) {
      each([&](Vector& v, int64_t i) { v = load_bytes<int8_t>(source, i, lanes()); });
    } else {
      each([&](Vector& v, int64_t i) { v = load(static_cast<const float*>(source) + i, lanes()); });
    }
  }

  HWY_INLINE void write(void* target, DType dtype) {
    if (dtype == DType::u8) {
      each([&](Vector& v, int64_t i) { store_bytes<uint8_t>(v, target, i, lanes()); });
    } else if (dtype == DType::i8) {
      each([&](Vector& v, int64_t i) { store_bytes<int8_t>(v, target, i, lanes()); });
    } else {
      each([&](Vector& v, int64_t i) { store(v, static_cast<float*>(target) + i, lanes()); });
    }
  }

  template <class Combine>
  HWY_INLINE void combine(const Link& link, const void* const* values, const Combine& of) {
    const auto* other = static_cast<const float*>(values[link.operand]);
    if (link.is_uniform) {
      const Vector same = splat(*other);
      each([&](Vector& v, int64_t) { v = of(v, same); });
    } else {
      each([&](Vector& v, int64_t i) { v = of(v, load(other + i, lanes())); });
    }
  }

  HWY_INLINE void apply(const Link& link, const void* const* values) {
    const auto with = [&](const auto& of) { combine(link, values, of); };
    switch (link.op) {
      case Link::Op::add: with([](Vector a, Vector b) { return a + b; }); break;
      case Link::Op::subtract: with([](Vector a, Vector b) { return a - b; }); break;
      case Link::Op::multiply: with([](Vector a, Vector b) { return a * b; }); break;
      case Link::Op::divide: with([](Vector a, Vector b) { return a / b; }); break;
      case Link::Op::at_least: with([](Vector a, Vector b) { return at_least(a, b); }); break;
      case Link::Op::at_most: with([](Vector a, Vector b) { return at_most(a, b); }); break;
      case Link::Op::add_integer:
        with([](Vector a, Vector b) { return from_words(as_words(a) + as_words(b)); });
        break;
      case Link::Op::subtract_integer:
        with([](Vector a, Vector b) { return from_words(as_words(a) - as_words(b)); });
        break;
      case Link::Op::round: each([](Vector& v, int64_t) { v = hn::Round(v); }); break;
      case Link::Op::to_float:
        each([](Vector& v, int64_t) { v = hn::ConvertTo(kTag, as_words(v)); });
        break;
      case Link::Op::to_integer:
        each([](Vector& v, int64_t) {
          v = from_words(hn::ConvertTo(kWordTag, hn::IfThenElseZero(v == v, v)));
        });
        break;
    }
  }

  Tile<1, Width> tile_;
  int64_t first_;
  int64_t lanes_;
};

inline HWY_FLATTEN void run_chain(const Chain& chain, int64_t count) {
  int64_t i = 0;
  for (; i + 8 * kLanes <= count; i += 8 * kLanes) ChainTile<8>(i, kLanes).run(chain);
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) ChainTile<4>(i, kLanes).run(chain);
  for (; i < count; i += kLanes) ChainTile<1>(i, count - i).run(chain);
}

}  // namespace headrace::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
