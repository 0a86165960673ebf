#include "services/server/store/stored_sum.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "device/update/digits.h"
#include "device/update/masking.h"
#include "device/update/packed_digits.h"

namespace redpoll {
namespace {

constexpr std::array<std::vector<int64_t> UpdateSum::*, kBlobsOfSum> kListsOfSum = {
    &UpdateSum::differences, &UpdateSum::values, &UpdateSum::counters};

// Within a round this blob only grows, so each write covers the one before.
BlobKey further_digits_blob(BlobKey first) { return {first.job, first.kind, -1 - first.number}; }

class SumCipher {
 public:
  SumCipher(const Key& key_and_tag, bool encrypts) : key_and_tag_(key_and_tag) {
    static const EVP_CIPHER* const kCipher = EVP_CIPHER_fetch(nullptr, "AES-128-GCM", nullptr);
    constexpr std::array<unsigned char, 12> kNonce{};  // as the key is never used again
    // With sound arguments, only an allocation can fail.
    if (!context_ || EVP_CipherInit_ex(context_.get(), kCipher, nullptr, key_and_tag_.data(), kNonce.data(),
                                       encrypts ? 1 : 0) != 1)
      throw std::bad_alloc();
  }

  /// Of at most `kBlobPartSize` bytes. What it gives holds until the next call.
  ByteView convert(ByteView part) {
    int size = 0;
    RP_CHECK(EVP_CipherUpdate(context_.get(), buffer_.get(), &size,
                              reinterpret_cast<const unsigned char*>(part.data()),
                              static_cast<int>(part.size())) == 1);
    return std::as_bytes(std::span(buffer_.get(), part.size()));
  }

  Key finish_encrypting() {
    RP_CHECK(finish() && exchange_tag(EVP_CTRL_GCM_GET_TAG));
    return key_and_tag_;
  }

  bool has_decrypted_soundly() { return exchange_tag(EVP_CTRL_GCM_SET_TAG) && finish(); }

 private:
  static constexpr int kTagBytes = 16;

  bool finish() {
    int size = 0;
    return EVP_CipherFinal_ex(context_.get(), buffer_.get(), &size) == 1;
  }

  bool exchange_tag(int direction) {
    return EVP_CIPHER_CTX_ctrl(context_.get(), direction, kTagBytes, &key_and_tag_[kKeyBytes - kTagBytes]) ==
           1;
  }

  Key key_and_tag_;
  std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> context_{EVP_CIPHER_CTX_new(),
                                                                      EVP_CIPHER_CTX_free};
  std::unique_ptr<unsigned char[]> buffer_ = std::make_unique_for_overwrite<unsigned char[]>(kBlobPartSize);
};

void write_further_digits(const Transaction& transaction, BlobKey key, const UpdateSum& sum,
                          SumCipher& cipher) {
  Bytes waiting;
  int64_t part = 0;
  const auto write_part = [&] {
    write_blob_part(transaction, key, part++, cipher.convert(waiting));
    waiting.clear();
  };
  for_each_packed_run(sum, [&](std::span<const int64_t> run) {
    for (ByteView rest = std::as_bytes(run); !rest.empty();) {
      const size_t size = std::min(rest.size(), kBlobPartSize - waiting.size());
      append_bytes(waiting, rest.first(size));
      rest = rest.subspan(size);
      if (waiting.size() == kBlobPartSize) write_part();
    }
  });
  if (!waiting.empty()) write_part();
}

// Adds a packed list of further digits to a sum, as its pieces come.
class FurtherDigitsAdder {
 public:
  explicit FurtherDigitsAdder(UpdateSum& sum) : sum_(sum) {}

  // False if the list is damaged.
  bool add(std::span<const int64_t> numbers) {
    while (!numbers.empty()) {
      const size_t count = std::min(room_.size(), numbers.size());
      add_all(room_.first(count), numbers.first(count));
      room_ = room_.subspan(count);
      numbers = numbers.subspan(count);
      if (numbers.empty()) break;
      head_[filled_++] = numbers.front();
      numbers = numbers.subspan(1);
      if (filled_ < head_.size()) continue;
      filled_ = 0;
      const std::optional<std::span<int64_t>> digits = digits_after(head_, sum_);
      if (!digits) return false;
      room_ = *digits;
    }
    return true;
  }

  bool is_whole() const { return filled_ == 0 && room_.empty(); }

 private:
  UpdateSum& sum_;
  DigitsHead head_{};
  size_t filled_ = 0;        // of the next head
  std::span<int64_t> room_;  // what the last head still waits for
};

// Gives `take` each part's numbers. False if the blob is damaged, or `take` says so.
bool visit_numbers(Database& database, BlobKey key, std::optional<SumCipher>& cipher,
                   const std::function<bool(std::span<const int64_t>)>& take) {
  bool fits = true;
  std::vector<int64_t> numbers;
  const auto take_part = [&](ByteView part) {
    fits = fits && part.size() <= kBlobPartSize && part.size() % sizeof(int64_t) == 0;
    if (!fits) return;
    numbers.resize(part.size() / sizeof(int64_t));
    std::ranges::copy(cipher ? cipher->convert(part) : part,
                      std::as_writable_bytes(std::span(numbers)).begin());
    fits = take(numbers);
  };
  return visit_blob(database, key, take_part) && (fits || database.failure());
}

bool add_lists(Database& database, BlobKey first, std::optional<SumCipher>& cipher, UpdateSum* sum) {
  for (BlobKey key = first; const auto list : kListsOfSum) {
    std::span<int64_t> room = sum != nullptr ? std::span(sum->*list) : std::span<int64_t>();
    const auto take = [&](std::span<const int64_t> numbers) {
      if (sum == nullptr) return true;
      if (numbers.size() > room.size()) return false;
      if (list == &UpdateSum::counters) {
        std::ranges::transform(numbers, room, room.begin(), std::ranges::max);
      } else {
        add_all(room.first(numbers.size()), numbers);
      }
      room = room.subspan(numbers.size());
      return true;
    };
    if (!visit_numbers(database, key, cipher, take) || (!room.empty() && !database.failure())) return false;
    ++key.number;
  }
  return true;
}

}  // namespace

std::string write_sum(const Transaction& transaction, BlobKey first, const UpdateSum& sum) {
  SumCipher cipher(fresh_key(), true);
  const auto write = [&](BlobKey key, std::span<const int64_t> numbers) {
    write_blob(transaction, key, std::as_bytes(numbers), [&](ByteView part) { return cipher.convert(part); });
  };
  for (BlobKey key = first; const auto list : kListsOfSum) {
    write(key, sum.*list);
    ++key.number;
  }
  write_further_digits(transaction, further_digits_blob(first), sum, cipher);
  return to_hex(cipher.finish_encrypting());
}

bool read_sum(Database& database, BlobKey first, const std::string& key_and_tag, UpdateSum* sum) {
  std::optional<SumCipher> cipher;
  if (!key_and_tag.empty()) {
    const Result<Key> key = key_from_hex(key_and_tag);
    if (!key.ok()) return false;
    cipher.emplace(*key, false);
  }
  if (sum != nullptr && !sum->tables.empty() && !database.failure()) {
    // Earlier releases stored all the rows of a table.
    const bool is_dense = blob_size(database, first) == static_cast<int64_t>(sum->size() * sizeof(int64_t));
    if (database.claim_corruption()) return false;
    if (is_dense) make_dense(*sum);
  }
  if (!add_lists(database, first, cipher, sum)) return false;
  std::optional<FurtherDigitsAdder> adder;
  if (sum != nullptr) adder.emplace(*sum);
  const auto take = [&](std::span<const int64_t> numbers) {
    return cipher && (!adder || adder->add(numbers));
  };
  if (!visit_numbers(database, further_digits_blob(first), cipher, take)) return false;
  return database.failure() ||
         ((!adder || adder->is_whole()) && (!cipher || cipher->has_decrypted_soundly()));
}

}  // namespace redpoll
