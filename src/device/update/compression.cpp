#include "device/update/compression.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/dtype.h"
#include "device/update/fault.h"

namespace redpoll {
namespace {

constexpr size_t kScaleBlock = 128;   // numbers that share a scale, which adds 3% to int8
constexpr size_t kSparseBlock = 256;  // the same, for largest_level-k
constexpr unsigned kLevelBits = 4;    // of a number that largest_level-k sends
constexpr float kLargestHalf = 65504;

// The largest quantisation level.
float max_level(unsigned bits) { return bits == 8 ? 127 : 7; }
size_t blocks_of(size_t count, size_t block) { return (count + block - 1) / block; }
size_t kept_of(size_t count, double keep) {
  return std::min(count, static_cast<size_t>(std::ceil(keep * static_cast<double>(count))));
}

template <class T>
void put(std::byte*& out, T value) {
  std::memcpy(out, &value, sizeof(T));
  out += sizeof(T);
}

template <class T>
T take(const std::byte*& in) {
  T value;
  std::memcpy(&value, in, sizeof(T));
  in += sizeof(T);
  return value;
}

uint64_t checksum_of(ByteView bytes) {
  uint64_t sum = bytes.size();
  const std::byte* in = bytes.data();
  for (size_t words = bytes.size() / sizeof(sum); words > 0; --words)
    sum = std::rotl(sum, 5) + take<uint64_t>(in);
  while (in != bytes.data() + bytes.size()) sum = std::rotl(sum, 5) + take<uint8_t>(in);
  return sum;
}

// Stochastic rounding. Each number of the random stream gives four draws of 16 bits.
class StochasticRounder {
 public:
  explicit StochasticRounder(RandomKey key) : random_(key) {}

  float round(float number) {
    bits_ = drawn_++ % 4 == 0 ? random_.bits() : bits_ >> 16U;
    return std::floor(number + (static_cast<float>(bits_ & 0xFFFFU) + 0.5F) * 0x1p-16F);
  }

 private:
  Random random_;
  uint64_t bits_ = 0;
  unsigned drawn_ = 0;
};

uint16_t to_half(float number, StochasticRounder& rounder) {
  constexpr float kSmallestNormal = 0x1p-14F;
  const float size = std::min(std::fabs(number), kLargestHalf);
  const auto power =
      std::bit_cast<float>(std::bit_cast<uint32_t>(std::max(size, kSmallestNormal)) & 0x7F800000U);
  const float step = power * 0x1p-10F;
  const float whole = std::floor(size / step);
  const float exact = std::copysign((whole + rounder.round(size / step - whole)) * step, number);
  uint16_t half = 0;
  convert_elements(&exact, DType::kFloat32, &half, DType::kFloat16, 1);
  return half;
}

float scale_of(std::span<const float> block, float largest_level) {
  float largest = std::numeric_limits<float>::min() * largest_level;
  for (const float number : block) largest = std::max(largest, std::fabs(number));
  return largest / largest_level;
}

unsigned level_of(float steps, unsigned bits, StochasticRounder& rounder) {
  const float largest_level = max_level(bits);
  return static_cast<unsigned>(std::clamp(rounder.round(steps), -largest_level, largest_level) +
                               largest_level);
}

float widened(uint16_t upper_half) { return std::bit_cast<float>(uint32_t{upper_half} << 16U); }

// Each block is its scale, and then its levels from 0 for the most negative.
void pack_levels(std::span<const float> numbers, unsigned bits, StochasticRounder& rounder, std::byte* out) {
  const float largest_level = max_level(bits);
  for (size_t first = 0; first < numbers.size(); first += kScaleBlock) {
    const std::span<const float> block =
        numbers.subspan(first, std::min(kScaleBlock, numbers.size() - first));
    const float scale = scale_of(block, largest_level);
    put(out, scale);
    for (size_t i = 0; i < block.size(); ++i) {
      const unsigned level = level_of(block[i] / scale, bits, rounder);
      out[i * bits / 8] |= static_cast<std::byte>(level << (i * bits % 8));
    }
    out += blocks_of(block.size() * bits, 8);
  }
}

void unpack_levels(const std::byte* in, unsigned bits, std::span<float> numbers) {
  const float largest_level = max_level(bits);
  for (size_t first = 0; first < numbers.size(); first += kScaleBlock) {
    const size_t count = std::min(kScaleBlock, numbers.size() - first);
    const auto scale = take<float>(in);
    for (size_t i = 0; i < count; ++i) {
      const unsigned level =
          (std::to_integer<unsigned>(in[i * bits / 8]) >> (i * bits % 8)) & ((1U << bits) - 1);
      numbers[first + i] = (static_cast<float>(level) - largest_level) * scale;
    }
    in += blocks_of(count * bits, 8);
  }
}

// Where the parts of largest_level-k's bytes lie: a scale for each block, and then Elias and Fano's code of
// the indices, with a level after each.
struct SparseLayout {
  SparseLayout(size_t count, double keep)
      : kept(kept_of(count, keep)),
        low_bits(kept == 0 ? 0 : static_cast<unsigned>(std::bit_width(count / kept)) - 1),
        scale_bytes(sizeof(uint16_t) * blocks_of(count, kSparseBlock)),
        bits(kept * (1 + low_bits + kLevelBits) + (count >> low_bits)) {}

  size_t kept;
  unsigned low_bits;
  size_t scale_bytes;
  size_t bits;
};

// Top-k. Among equal magnitudes, the lower index is sent.
void pack_largest(std::span<const float> numbers, const SparseLayout& layout, StochasticRounder& rounder,
                  std::byte* out) {
  std::vector<float> sizes(numbers.size());
  std::ranges::transform(numbers, sizes.begin(), [](float number) { return std::fabs(number); });
  std::nth_element(sizes.begin(), sizes.begin() + static_cast<ptrdiff_t>(layout.kept - 1), sizes.end(),
                   std::greater<>());
  const float least = sizes[layout.kept - 1];
  ptrdiff_t ties = std::ranges::count(std::span(sizes).first(layout.kept), least);
  std::byte* code = out + layout.scale_bytes;
  const unsigned width = 1 + layout.low_bits + kLevelBits;
  float scale = 0;
  for (size_t i = 0, sent = 0; i < numbers.size(); ++i) {
    if (i % kSparseBlock == 0) {
      const float exact =
          scale_of(numbers.subspan(i, std::min(kSparseBlock, numbers.size() - i)), max_level(kLevelBits));
      const auto rounded_up = static_cast<uint16_t>((std::bit_cast<uint32_t>(exact) >> 16U) + 1);
      put(out, rounded_up);
      scale = widened(rounded_up);
    }
    const float size = std::fabs(numbers[i]);
    if (size < least || (size == least && ties-- <= 0)) continue;
    const uint64_t low = i & ((size_t{1} << layout.low_bits) - 1);
    const uint64_t entry =
        ((uint64_t{level_of(numbers[i] / scale, kLevelBits, rounder)} << layout.low_bits | low) << 1U) | 1U;
    const size_t at = sent++ * width + (i >> layout.low_bits);
    for (uint64_t rest = entry << (at % 8), byte = at / 8; rest != 0; rest >>= 8U)
      code[byte++] |= static_cast<std::byte>(rest);
  }
}

Status unpack_largest(const std::byte* in, const SparseLayout& layout, std::span<float> numbers) {
  std::ranges::fill(numbers, 0);
  // The checksum follows, so eight bytes can be read from anywhere in the code.
  const auto bits_from = [&](size_t at) {
    const std::byte* first = in + layout.scale_bytes + at / 8;
    return take<uint64_t>(first) >> (at % 8);
  };
  const unsigned width = 1 + layout.low_bits + kLevelBits;
  for (size_t sent = 0, high = 0; sent < layout.kept; ++sent) {
    while (high << layout.low_bits < numbers.size() && (bits_from(sent * width + high) & 1U) == 0) ++high;
    const uint64_t entry = bits_from(sent * width + high) >> 1U;
    const auto index =
        static_cast<size_t>(high << layout.low_bits | (entry & ((uint64_t{1} << layout.low_bits) - 1)));
    if (index >= numbers.size()) return invalid("a packed number lies past the model's end");
    const std::byte* scale = in + sizeof(uint16_t) * (index / kSparseBlock);
    numbers[index] = (static_cast<float>((entry >> layout.low_bits) & 15U) - max_level(kLevelBits)) *
                     widened(take<uint16_t>(scale));
  }
  return {};
}

}  // namespace

size_t packed_size(Compression kind, size_t count, double keep) {
  const size_t scales = sizeof(float) * blocks_of(count, kScaleBlock);
  switch (kind) {
    case Compression::kNone: return sizeof(float) * count;
    case Compression::kFloat16: return 2 * count + kChecksumBytes;
    case Compression::kInt8: return count + scales + kChecksumBytes;
    case Compression::kInt4: return blocks_of(count, 2) + scales + kChecksumBytes;
    case Compression::kTopK: {
      const SparseLayout layout(count, keep);
      return layout.scale_bytes + blocks_of(layout.bits, 8) + kChecksumBytes;
    }
  }
  return 0;
}

bool can_pack(std::span<const float> numbers, Compression kind) {
  if (kind != Compression::kFloat16) return all_below(numbers, 0x1p127F);  // a scale may be rounded up
  constexpr float kFewBitsLeft = 0x1p-20F;  // a float16's last bit is never below 2^-24
  const auto is_tiny = [](float number) { return std::fabs(number) < kFewBitsLeft; };
  const auto is_zero = [](float number) { return number == 0; };
  return all_below(numbers, kLargestHalf) &&
         (!std::ranges::all_of(numbers, is_tiny) || std::ranges::all_of(numbers, is_zero));
}

Bytes pack(std::span<const float> numbers, Compression kind, double keep, RandomKey key) {
  RP_CHECK(kind != Compression::kNone);
  Bytes packed(packed_size(kind, numbers.size(), keep));
  StochasticRounder rounder(key);
  std::byte* out = packed.data();
  if (kind == Compression::kFloat16) {
    for (const float number : numbers) put(out, to_half(number, rounder));
  } else if (kind == Compression::kTopK) {
    pack_largest(numbers, {numbers.size(), keep}, rounder, out);
  } else {
    pack_levels(numbers, kind == Compression::kInt8 ? 8 : 4, rounder, out);
  }
  write_checksum(packed);
  return packed;
}

Status unpack(ByteView packed, Compression kind, double keep, std::span<float> numbers) {
  if (kind == Compression::kNone) return invalid("the numbers are packed, which the job does not ask for");
  RP_TRY(check_packed(packed, packed_size(kind, numbers.size(), keep)));
  if (kind == Compression::kTopK) return unpack_largest(packed.data(), {numbers.size(), keep}, numbers);
  if (kind == Compression::kFloat16) {
    convert_elements(packed.data(), DType::kFloat16, numbers.data(), DType::kFloat32, numbers.size());
  } else {
    unpack_levels(packed.data(), kind == Compression::kInt8 ? 8 : 4, numbers);
  }
  return {};
}

void write_checksum(Bytes& packed) {
  std::byte* end = packed.data() + packed.size() - kChecksumBytes;
  put(end, checksum_of(ByteView(packed.data(), end)));
}

Status check_packed(ByteView packed, size_t expected_size) {
  if (packed.size() != expected_size)
    return invalid("the packed numbers should have ", expected_size, " bytes, but have ", packed.size());
  const std::byte* end = packed.data() + packed.size() - kChecksumBytes;
  const uint64_t sum = checksum_of(ByteView(packed.data(), end));
  return take<uint64_t>(end) == sum ? Status()
                                    : invalid("the packed numbers are damaged: their checksum is wrong");
}

}  // namespace redpoll
