// One of a generator's ways to compute a step, such as a tile shape.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>

namespace headrace::gpu {

/// A generator declares a small struct for each form of its kernel, with that form's parameters,
/// a defaulted `==`, and a `name()` without spaces for tests and tuning.
template <class T>
concept VariantStruct = requires(const T& value) {
  { value.name() } -> std::same_as<std::string>;
} && std::is_trivially_copyable_v<T> && std::equality_comparable<T>;

/// Holds any such struct. Only its generator looks inside; others compare and print it.
/// It never allocates, since a decoder chooses its variants for every token.
class Variant {
 public:
  template <class T>
    requires(!std::same_as<T, Variant> && VariantStruct<T>)
  Variant(const T& value) : methods_(&kMethodsOf<T>) {
    static_assert(sizeof(T) <= kCapacityBytes, "raise Variant::kCapacityBytes");
    std::memcpy(bytes_.data(), &value, sizeof(T));
  }

  template <VariantStruct T>
  std::optional<T> as() const {
    if (methods_ != &kMethodsOf<T>) return std::nullopt;
    T value;
    std::memcpy(static_cast<void*>(&value), bytes_.data(), sizeof(T));
    return value;
  }

  /// Throws unless it holds a `T`.
  template <VariantStruct T>
  T get() const {
    return as<T>().value();
  }

  std::string name() const { return methods_->name(*this); }

  friend bool operator==(const Variant& a, const Variant& b) {
    return a.methods_ == b.methods_ && a.methods_->equal(a, b);
  }

 private:
  static constexpr size_t kCapacityBytes = 40;

  struct Methods {
    bool (*equal)(const Variant&, const Variant&);
    std::string (*name)(const Variant&);
  };

  template <class T>
  static bool equal_as(const Variant& a, const Variant& b) {
    return a.get<T>() == b.get<T>();
  }
  template <class T>
  static std::string name_as(const Variant& variant) {
    return variant.get<T>().name();
  }

  /// Its address identifies `T`.
  template <class T>
  static constexpr Methods kMethodsOf{.equal = equal_as<T>, .name = name_as<T>};

  const Methods* methods_;
  std::array<std::byte, kCapacityBytes> bytes_{};
};

/// Of a generator that has nothing to choose.
struct OnlyVariant {
  static std::string name() { return "only"; }
  bool operator==(const OnlyVariant&) const = default;
};

}  // namespace headrace::gpu
