// Values as bytes between the ranks of one run, which are one program and trust each other.
#pragma once

#include "base/bytes.h"
#include "device/update/score.h"

namespace redpoll {

/// A new parcel is written, and one that is made from bytes is read, in the order of the writing.
class Parcel {
 public:
  Parcel() = default;
  explicit Parcel(Bytes bytes) : bytes_(std::move(bytes)), is_read_(true) {}

  Bytes release() { return std::move(bytes_); }

  /// Writes the values, or overwrites them with those that are read. So one list of fields serves both ends.
  void transfer(auto&... values) { (transfer_one(values), ...); }

  void put(auto... values) { transfer(values...); }
  template <class T>
  T take() {
    T value{};
    transfer(value);
    return value;
  }

 private:
  template <class T>
  void transfer_one(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      transfer_bytes(std::as_writable_bytes(std::span(&value, 1)));
    } else {  // a vector or a string
      static_assert(std::is_trivially_copyable_v<typename T::value_type>);
      transfer_size(value);
      transfer_bytes(std::as_writable_bytes(std::span(value)));
    }
  }
  void transfer_one(Score& score);

  void transfer_size(auto& items) {
    size_t size = items.size();
    transfer(size);
    items.resize(size);
  }
  void transfer_bytes(std::span<std::byte> value);

  Bytes bytes_;
  bool is_read_ = false;
  size_t position_ = 0;  // of the reading
};

}  // namespace redpoll
