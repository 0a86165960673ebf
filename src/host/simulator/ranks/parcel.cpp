#include "host/simulator/ranks/parcel.h"

#include <algorithm>

namespace redpoll {

void Parcel::append(ByteView more) { bytes_.insert(bytes_.end(), more.begin(), more.end()); }

void Parcel::extract(std::span<std::byte> out) {
  RP_CHECK(out.size() <= bytes_.size() - taken_);
  std::ranges::copy(std::span(bytes_).subspan(taken_, out.size()), out.begin());
  taken_ += out.size();
}

void Parcel::put(const Score& score) {
  for (const auto& [name, count] : kScoreCounts) put(score.*count);
  for (const auto& [name, sum] : kScoreSums) put(score.*sum);
  put(score.positives);
  put(score.negatives);
  const Breakdown& breakdown = score.breakdown;
  put(breakdown.class_count);
  put(breakdown.is_multi_label);
  put(breakdown.classes.size());
  for (const auto& [index, counts] : breakdown.classes) {
    put(index);
    append(std::as_bytes(std::span(&counts, 1)));
  }
  put(breakdown.targets.size());
  append(std::as_bytes(std::span(breakdown.targets)));
}

void Parcel::take(Score& score) {
  for (const auto& [name, count] : kScoreCounts) take(score.*count);
  for (const auto& [name, sum] : kScoreSums) take(score.*sum);
  take(score.positives);
  take(score.negatives);
  Breakdown& breakdown = score.breakdown;
  take(breakdown.class_count);
  take(breakdown.is_multi_label);
  for (auto left = take<size_t>(); left > 0; --left)
    extract(std::as_writable_bytes(std::span(&breakdown.classes[take<int64_t>()], 1)));
  breakdown.targets.resize(take<size_t>());
  extract(std::as_writable_bytes(std::span(breakdown.targets)));
}

void Parcel::put(const NamedTensors& tensors) {
  put(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    put(name);
    put(tensor.dtype());
    put(tensor.shape());
    append(tensor.bytes());
  }
}

void Parcel::take(NamedTensors& tensors) {
  tensors.resize(take<size_t>());
  for (auto& [name, tensor] : tensors) {
    take(name);
    const auto dtype = take<DType>();
    tensor = Tensor(dtype, take<Shape>());
    extract(tensor.bytes());
  }
}

}  // namespace redpoll
