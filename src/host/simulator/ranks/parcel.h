// Values as bytes between the ranks of one run, which are one program and trust each other.
#pragma once

#include "base/bytes.h"
#include "base/tensor.h"
#include "device/update/score.h"

namespace redpoll {

/// Values are taken in the order that they were put.
class Parcel {
 public:
  Parcel() = default;
  explicit Parcel(Bytes bytes) : bytes_(std::move(bytes)) {}

  const Bytes& bytes() const { return bytes_; }

  template <class T>
    requires std::is_scalar_v<T>
  void put(T value) {
    append(std::as_bytes(std::span(&value, 1)));
  }
  template <class T>
    requires std::is_scalar_v<T>
  void take(T& value) {
    extract(std::as_writable_bytes(std::span(&value, 1)));
  }

  /// A vector or a string.
  template <class Items>
    requires std::is_scalar_v<typename Items::value_type>
  void put(const Items& items) {
    put(items.size());
    append(std::as_bytes(std::span(items)));
  }
  template <class Items>
    requires std::is_scalar_v<typename Items::value_type>
  void take(Items& items) {
    items.resize(take<size_t>());
    extract(std::as_writable_bytes(std::span(items)));
  }

  void put(const Score& score);
  void take(Score& score);
  void put(const NamedTensors& tensors);
  void take(NamedTensors& tensors);

  template <class T>
  T take() {
    T value{};
    take(value);
    return value;
  }

 private:
  void append(ByteView more);
  void extract(std::span<std::byte> out);

  Bytes bytes_;
  size_t taken_ = 0;
};

}  // namespace redpoll
