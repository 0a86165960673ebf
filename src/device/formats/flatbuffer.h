// What reading an untrusted flatbuffer safely takes, beyond the library's own verifier.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

/// A flatbuffer whose every offset has been checked. The bytes must outlive it.
template <class Root>
class Verified {
 public:
  /// The error calls the buffer `what`.
  static Result<Verified> open(ByteView bytes, const char* identifier, std::string_view what) {
    if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
      return invalid(what, " is larger than the limit of 2 GiB");
    Verified buffer(bytes);
    flatbuffers::Verifier::Options options;
    // A table and the offset to it take 8 bytes. Only a buffer that points at the same tables again and again
    // has more, and it could take hours to walk.
    options.max_tables = static_cast<flatbuffers::uoffset_t>(bytes.size() / 4);
    flatbuffers::Verifier verifier(buffer.data(), bytes.size(), options);
    if (!verifier.VerifyBuffer<Root>(identifier)) {
      return invalid("truncated or damaged: ", what, " has an offset, size or nesting that is out of range");
    }
    return buffer;
  }

  const Root& root() const { return *flatbuffers::GetRoot<Root>(data()); }
  size_t size() const { return bytes_.size(); }

 private:
  explicit Verified(ByteView bytes) : bytes_(bytes) {
    if (reinterpret_cast<uintptr_t>(bytes.data()) % alignof(uint64_t) != 0) {
      aligned_copy_.assign(bytes.begin(), bytes.end());
    }
  }

  const uint8_t* data() const {
    return reinterpret_cast<const uint8_t*>(aligned_copy_.empty() ? bytes_.data() : aligned_copy_.data());
  }

  ByteView bytes_;
  Bytes aligned_copy_;
};

// Any vector or string may be absent, and then reads as empty.

template <class T>
size_t length_of(const flatbuffers::Vector<T>* vector) {
  return vector == nullptr ? 0 : vector->size();
}

inline std::string_view view_of(const flatbuffers::String* string) {
  return string == nullptr ? std::string_view() : std::string_view(string->c_str(), string->size());
}

inline ByteView view_of(const flatbuffers::Vector<uint8_t>* bytes) {
  return bytes == nullptr ? ByteView() : std::as_bytes(std::span(bytes->data(), bytes->size()));
}

/// By `memcpy`, since the verifier lets a vector of 8-byte numbers be aligned to only 4.
template <class T>
T number_at(const flatbuffers::Vector<T>* vector, size_t index) {
  RP_CHECK(index < length_of(vector));
  T number;
  std::memcpy(&number, vector->Data() + index * sizeof(T), sizeof(T));
  return number;
}

template <class T>
std::vector<T> numbers_of(const flatbuffers::Vector<T>* vector) {
  std::vector<T> numbers(length_of(vector));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = number_at(vector, i);
  return numbers;
}

template <class Table>
std::vector<const Table*> tables_of(const flatbuffers::Vector<flatbuffers::Offset<Table>>* vector) {
  std::vector<const Table*> tables(length_of(vector));
  for (flatbuffers::uoffset_t i = 0; i < tables.size(); ++i) tables[i] = vector->Get(i);
  return tables;
}

/// The table at an index that came from the file. The error calls it `what`.
template <class Table>
Result<const Table*> table_at(const flatbuffers::Vector<flatbuffers::Offset<Table>>* vector, int64_t index,
                              std::string_view what) {
  if (index < 0 || static_cast<uint64_t>(index) >= length_of(vector)) {
    return invalid("damaged: there is no ", what, " ", index, "; the file has ", length_of(vector));
  }
  return vector->Get(static_cast<flatbuffers::uoffset_t>(index));
}

/// Checks the identifier of one of ExecuTorch's files: two letters for its `kind`, and two digits of a
/// version. The error for another version calls the file `what`.
inline Status check_identifier(ByteView bytes, std::string_view expected, std::string_view kind,
                               std::string_view what) {
  const std::string_view identifier = as_text(RP_TRY(slice_bytes(bytes, 4, 4, "the header")));
  if (identifier == expected) return {};
  if (!identifier.starts_with(expected.substr(0, 2))) return invalid("not ", kind);
  return unsupported(what, " has format ", quote(identifier), ", but only ", expected, " is supported");
}

}  // namespace redpoll
