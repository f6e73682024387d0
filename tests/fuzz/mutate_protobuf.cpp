// libFuzzer's own mutations break a protobuf's lengths, so that few models would pass the parser.
// These change one field and write the lengths around it again.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace {

using protozero::pbf_wire_type;

struct Field {
  uint32_t number;
  pbf_wire_type type;
  int64_t integer = 0;  ///< Or the bits of a float.
  std::string bytes = {};
};
using Fields = std::vector<Field>;

/// Empty if the bytes do not look like one of ONNX's messages.
Fields parse(std::string_view bytes) try {
  constexpr uint32_t kLastField = 26;
  Fields fields;
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    if (reader.tag() > kLastField) return {};
    Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
    switch (field.type) {
      case pbf_wire_type::varint: field.integer = reader.get_int64(); break;
      case pbf_wire_type::fixed32: field.integer = reader.get_fixed32(); break;
      case pbf_wire_type::length_delimited: field.bytes = reader.get_bytes(); break;
      default: return {};
    }
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string serialize(const Fields& fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : fields) {
    switch (field.type) {
      case pbf_wire_type::varint: writer.add_int64(field.number, field.integer); break;
      case pbf_wire_type::fixed32: writer.add_fixed32(field.number, field.integer); break;
      default: writer.add_bytes(field.number, field.bytes);
    }
  }
  return bytes;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  bool one_in(size_t count) { return below(count) == 0; }

  /// Changes a field of the message, or of one within it. `donor` is another of its kind.
  void mutate(Fields& fields, const Fields& donor) {
    const size_t index = pick(fields);
    Field& field = fields[index];
    Fields alike = donor;
    std::erase_if(alike, [&](const Field& other) { return other.number != field.number; });
    const Field other = alike.empty() ? field : alike[pick(alike)];

    if (Fields inner = parse(field.bytes); !inner.empty() && !one_in(6)) {
      mutate(inner, parse(other.bytes));
      field.bytes = serialize(inner);
    } else if (!donor.empty() && !one_in(3)) {
      field = other;
    } else if (one_in(inner.empty() ? 10 : 2)) {
      fields.erase(fields.begin() + static_cast<ptrdiff_t>(index));
    } else if (!inner.empty() || !donor.empty() || one_in(10)) {
      fields.insert(fields.begin() + static_cast<ptrdiff_t>(index), other);
    } else {
      mutate_value(field);
    }
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  /// A changed name mostly just breaks the graph, and a longer field holds more to change.
  static double promise_of(const Field& field) {
    constexpr size_t kLong = 100;
    if (field.bytes.empty()) return 16;
    const bool is_name = std::ranges::all_of(field.bytes, [](char c) { return c > ' '; });
    return is_name ? 2 : static_cast<double>(std::min(field.bytes.size(), kLong));
  }

  size_t pick(const Fields& fields) {
    std::vector<double> weights(fields.size());
    std::ranges::transform(fields, weights.begin(), promise_of);
    return std::discrete_distribution<size_t>(weights.begin(), weights.end())(random_);
  }

  int64_t odd_integer(int64_t old) {
    const uint64_t power = uint64_t{1} << below(64);
    switch (below(8)) {
      case 0: return static_cast<int64_t>(power - below(2));
      case 1: return static_cast<int64_t>(-power);
      case 2: return std::numeric_limits<int64_t>::max();
      case 3: return static_cast<int64_t>(below(33));
      case 4: return static_cast<int64_t>(old + below(3) - 1);
      default: return static_cast<int64_t>(below(8)) - 2;
    }
  }

  int64_t odd_float_bits() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kOdd{Limits::quiet_NaN(),
                              Limits::infinity(),
                              Limits::max(),
                              Limits::denorm_min(),
                              0.0F,
                              0.5F,
                              1.0F,
                              3.0F,
                              1e9F,
                              1e19F};
    return std::bit_cast<uint32_t>(kOdd[below(kOdd.size())] * (one_in(3) ? -1.0F : 1.0F));
  }

  void mutate_value(Field& field) {
    std::string& bytes = field.bytes;
    if (field.type != pbf_wire_type::length_delimited) {
      field.integer =
          field.type == pbf_wire_type::varint ? odd_integer(field.integer) : odd_float_bits();
    } else if (const size_t size = one_in(2) ? sizeof(int64_t) : sizeof(float);
               !bytes.empty() && bytes.size() % size == 0 && !one_in(4)) {
      const int64_t element =
          size == sizeof(float) && one_in(2) ? odd_float_bits() : odd_integer(0);
      std::memcpy(&bytes[below(bytes.size() / size) * size], &element, size);
    } else {
      const size_t old_size = bytes.size();
      bytes.resize(old_size + 8);
      bytes.resize(
          LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), old_size, bytes.size()));
    }
  }

  std::mt19937_64 random_;
};

std::string_view view(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

size_t copy_out(const Fields& fields, uint8_t* target, size_t most) {
  return serialize(fields).copy(reinterpret_cast<char*>(target), most);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Mutator mutator(seed);
  Fields fields = parse(view(data, size));
  if (fields.empty() || mutator.one_in(20)) return LLVMFuzzerMutate(data, size, most);
  mutator.mutate(fields, {});
  return copy_out(fields, data, most);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size,
                                            uint8_t* target, size_t most, unsigned seed) {
  Fields fields = parse(view(first, first_size));
  if (fields.empty()) return 0;
  Mutator(seed).mutate(fields, parse(view(second, second_size)));
  return copy_out(fields, target, most);
}
