#include "device/update/masking.h"

#include <sodium.h>

#include <algorithm>
#include <bit>

#include "device/update/compression.h"

namespace redpoll {
namespace {

static_assert(kSealedSeedBytes == crypto_box_SEALBYTES + 2 * kKeyBytes);
static_assert(kKeyBytes == crypto_box_PUBLICKEYBYTES);
static_assert(kKeyBytes == crypto_stream_chacha20_KEYBYTES);

// Without it libsodium still works, but not with the processor's vector instructions.
void start_sodium() { RP_CHECK(sodium_init() >= 0); }

Key hash_of(std::string_view message) {
  Key hash;
  crypto_generichash(hash.data(), hash.size(), reinterpret_cast<const unsigned char*>(message.data()),
                     message.size(), nullptr, 0);
  return hash;
}

size_t narrow_words(const MaskingTerms& terms) {
  return static_cast<size_t>((terms.narrow * terms.ring_bits + 63) / 64);
}

uint64_t word_at(const std::byte* words, size_t index) {
  uint64_t word = 0;
  std::memcpy(&word, words + index * sizeof(word), sizeof(word));
  return word;
}

// Adds a `Word` of ChaCha20's stream under this nonce to each number.
template <class Word>
void add_stream(std::span<int64_t> numbers, unsigned char nonce, const Key& seed) {
  constexpr size_t kPiece = 1024;  // numbers, which stay in cache
  constexpr size_t kBlockBytes = 64;
  const std::array<unsigned char, crypto_stream_chacha20_NONCEBYTES> whole_nonce{nonce};
  const std::array<unsigned char, kPiece * sizeof(Word)> zeros{};
  std::array<Word, kPiece> mask;
  for (size_t first = 0; first < numbers.size(); first += kPiece) {
    crypto_stream_chacha20_xor_ic(reinterpret_cast<unsigned char*>(mask.data()), zeros.data(), sizeof(mask),
                                  whole_nonce.data(), first * sizeof(Word) / kBlockBytes, seed.data());
    const std::span<int64_t> piece = numbers.subspan(first, std::min(kPiece, numbers.size() - first));
    for (size_t i = 0; i < piece.size(); ++i)
      piece[i] = static_cast<int64_t>(static_cast<uint64_t>(piece[i]) + mask[i]);
  }
  sodium_memzero(mask.data(), sizeof(mask));
}

// Appends the low `bits` of each number, one after another, from the lowest bit of the first word.
void pack_bits(std::span<const int64_t> numbers, unsigned bits, Bytes& packed) {
  const ByteView whole = std::as_bytes(numbers);
  if (bits == 64) {
    packed.insert(packed.end(), whole.begin(), whole.end());
    return;
  }
  const size_t start = packed.size();
  packed.resize(start + sizeof(uint64_t) * ((numbers.size() * bits + 63) / 64));
  std::byte* out = packed.data() + start;
  uint64_t word = 0;
  unsigned filled = 0;
  for (const int64_t number : numbers) {
    const uint64_t low = static_cast<uint64_t>(number) & (~uint64_t{0} >> (64 - bits));
    word |= low << filled;
    if ((filled += bits) < 64) continue;
    std::memcpy(out, &word, sizeof(word));
    out += sizeof(word);
    filled -= 64;
    word = filled == 0 ? 0 : low >> (bits - filled);
  }
  if (filled > 0) std::memcpy(out, &word, sizeof(word));
}

// The bits above a number's own are left as they come, since the sum is cut to the ring in the end.
void unpack_bits(const std::byte* in, unsigned bits, std::span<int64_t> numbers) {
  for (size_t at = 0; int64_t & number : numbers) {
    const size_t shift = at % 64;
    uint64_t low = word_at(in, at / 64) >> shift;
    if (shift + bits > 64) low |= word_at(in, at / 64 + 1) << (64 - shift);
    number = static_cast<int64_t>(low);
    at += bits;
  }
}

}  // namespace

Key fresh_key() {
  start_sodium();
  Key key;
  randombytes_buf(key.data(), key.size());
  return key;
}

Result<Key> key_from_hex(std::string_view hex) {
  Key key;
  size_t length = 0;
  const bool is_read =
      sodium_hex2bin(key.data(), key.size(), hex.data(), hex.size(), nullptr, &length, nullptr) == 0;
  if (!is_read || length != key.size()) return invalid("a key has ", 2 * kKeyBytes, " hexadecimal digits");
  return key;
}

Key binding_of(const MaskingTerms& terms, int64_t task) {
  std::vector<int64_t> numbers{task,       terms.threshold, terms.narrow,     terms.ring_bits,
                               terms.wide, terms.deviation, terms.tree_height};
  if (terms.is_vouched()) {
    for (const int64_t number : {std::bit_cast<int64_t>(terms.sensitivity), terms.limits.max_rounds,
                                 terms.limits.separation, terms.blt.block})
      numbers.push_back(number);
    for (const std::vector<int64_t>* list : {&terms.blt.decays, &terms.blt.scales}) {
      for (const int64_t number : *list) numbers.push_back(number);
    }
  }
  // Only the last part may hold any text, so no two sets of terms are written alike.
  return hash_of(text("redpoll mask ", terms.is_vouched() ? text("2 ", terms.pseudonym) : "1", " ",
                      std::span<const int64_t>(numbers), " ", terms.job_id));
}

std::string pseudonym_of(std::string_view job_id, std::string_view device) {
  return to_hex(hash_of(text("redpoll device ", job_id, " ", device))).substr(0, kPseudonymDigits);
}

void add_mask(std::span<int64_t> ring, const MaskingTerms& terms, const Key& seed) {
  start_sodium();
  const auto add_narrow = terms.ring_bits <= 16 ? add_stream<uint16_t> : add_stream<uint64_t>;
  add_narrow(ring.first(static_cast<size_t>(terms.narrow)), 0, seed);
  add_stream<uint64_t>(ring.last(static_cast<size_t>(terms.wide)), 1, seed);
}

size_t masked_size(const MaskingTerms& terms) {
  return kSealedSeedBytes + sizeof(int64_t) * (narrow_words(terms) + static_cast<size_t>(terms.wide)) +
         kChecksumBytes;
}

Result<Bytes> mask_and_pack(std::span<int64_t> ring, const MaskingTerms& terms, int64_t task,
                            const Key& seed) {
  const Key unmasker = RP_TRY(key_from_hex(terms.unmasker_key));
  add_mask(ring, terms, seed);
  Bytes packed;
  packed.reserve(masked_size(terms));
  packed.resize(kSealedSeedBytes);
  std::array<Key, 2> secret{seed, binding_of(terms, task)};
  const int outcome =
      crypto_box_seal(reinterpret_cast<unsigned char*>(packed.data()),
                      reinterpret_cast<const unsigned char*>(secret.data()), sizeof(secret), unmasker.data());
  sodium_memzero(secret.data(), sizeof(secret));
  if (outcome != 0) return invalid("the unmasker's key is not one that a seed can be sealed with");
  pack_bits(ring.first(static_cast<size_t>(terms.narrow)), static_cast<unsigned>(terms.ring_bits), packed);
  pack_bits(ring.last(static_cast<size_t>(terms.wide)), 64, packed);
  packed.resize(masked_size(terms));
  write_checksum(packed);
  return packed;
}

Result<ByteView> unpack_masked(ByteView packed, const MaskingTerms& terms, std::vector<int64_t>& ring) {
  RP_TRY(check_packed(packed, masked_size(terms)));
  ring.resize(static_cast<size_t>(terms.narrow + terms.wide));
  const std::byte* numbers = packed.data() + kSealedSeedBytes;
  unpack_bits(numbers, static_cast<unsigned>(terms.ring_bits),
              std::span(ring).first(static_cast<size_t>(terms.narrow)));
  unpack_bits(numbers + sizeof(int64_t) * narrow_words(terms), 64,
              std::span(ring).last(static_cast<size_t>(terms.wide)));
  return packed.first(kSealedSeedBytes);
}

}  // namespace redpoll
