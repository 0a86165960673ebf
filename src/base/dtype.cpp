#include "base/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace redpoll {
namespace {

struct Description {
  std::string_view name;
  size_t size;
};

constexpr std::array<Description, 10> kDescriptions = {{
    {"float32", 4},
    {"float64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"int64", 8},
    {"int32", 4},
    {"int16", 2},
    {"int8", 1},
    {"uint8", 1},
    {"bool", 1},
}};

// The types that C++ lacks, each with `get` and `from`. Any byte is a valid Flag, unlike a bool.
struct Flag {
  uint8_t byte;
  bool get() const { return byte != 0; }
  template <class T>
  static Flag from(T value) {
    return {value != T{0}};
  }
};

struct BFloat16 {
  uint16_t bits;
  float get() const { return std::bit_cast<float>(uint32_t{bits} << 16U); }
  template <class T>
  static BFloat16 from(T value) {
    const auto wide = static_cast<float>(value);
    if (std::isnan(wide)) return {0x7FC0};
    const auto word = std::bit_cast<uint32_t>(wide);
    return {static_cast<uint16_t>((word + 0x7FFFU + ((word >> 16U) & 1U)) >> 16U)};  // ties to even
  }
};

// Inlined into each of 18 loops, these would cost a phone kilobytes and save no time.
struct Float16 {
  uint16_t bits;
  [[gnu::noinline]] float get() const {
    const int exponent = (bits >> 10) & 0x1F;
    const int fraction = bits & 0x3FF;
    float size = std::ldexp(static_cast<float>(fraction + 0x400), exponent - 25);
    if (exponent == 0) size = std::ldexp(static_cast<float>(fraction), -24);
    if (exponent == 0x1F) size = fraction == 0 ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -size : size;
  }
  template <class T>
  static Float16 from(T value) {
    return nearest(static_cast<float>(value));
  }
  [[gnu::noinline]] static Float16 nearest(float wide) {
    const int sign = std::signbit(wide) ? 0x8000 : 0;
    const float size = std::fabs(wide);
    if (std::isnan(wide)) return {0x7E00};
    if (size >= 65520.0F) return {static_cast<uint16_t>(sign | 0x7C00)};
    const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
    // A fraction that rounds up to 2048 carries into the exponent, as it should.
    const auto fraction = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
    return {static_cast<uint16_t>(sign | (((exponent + 14) << 10) + fraction))};
  }
};

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert_one<To>(value.get());
  } else if constexpr (std::is_class_v<To>) {
    return To::from(value);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <class Visitor>
void with_element_type(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::kFloat32: return visit(float{});
    case DType::kFloat64: return visit(double{});
    case DType::kFloat16: return visit(Float16{});
    case DType::kBFloat16: return visit(BFloat16{});
    case DType::kInt64: return visit(int64_t{});
    case DType::kInt32: return visit(int32_t{});
    case DType::kInt16: return visit(int16_t{});
    case DType::kInt8: return visit(int8_t{});
    case DType::kUInt8: return visit(uint8_t{});
    case DType::kBool: return visit(Flag{});
  }
}

}  // namespace

size_t size_of(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].size; }

bool is_floating(DType dtype) { return dtype <= DType::kBFloat16; }

std::string_view name_of(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].name; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    if (kDescriptions[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

void append_text(std::string& out, DType dtype) { out += name_of(dtype); }

void convert_elements(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(from_type));
    return;
  }
  with_element_type(from_type, [&]<class From>(From element) {
    with_element_type(to_type, [&]<class To>(To converted) {
      for (size_t i = 0; i < count; ++i) {
        std::memcpy(&element, static_cast<const std::byte*>(from) + i * sizeof(From), sizeof(From));
        converted = convert_one<To>(element);
        std::memcpy(static_cast<std::byte*>(to) + i * sizeof(To), &converted, sizeof(To));
      }
    });
  });
}

}  // namespace redpoll
