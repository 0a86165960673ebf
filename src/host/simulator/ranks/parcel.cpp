#include "host/simulator/ranks/parcel.h"

#include <algorithm>

namespace redpoll {

void Parcel::transfer_bytes(std::span<std::byte> value) {
  if (!is_read_) return append_bytes(bytes_, value);
  RP_CHECK(value.size() <= bytes_.size() - position_);
  std::ranges::copy(std::span(bytes_).subspan(position_, value.size()), value.begin());
  position_ += value.size();
}

void Parcel::transfer_one(Score& score) {
  for (const auto& [name, count] : kScoreCounts) transfer(score.*count);
  for (const auto& [name, sum] : kScoreSums) transfer(score.*sum);
  Breakdown& breakdown = score.breakdown;
  std::vector<int64_t> classes;
  for (const auto& [index, counts] : breakdown.classes) classes.push_back(index);
  transfer(score.positives, score.negatives, breakdown.class_count, breakdown.is_multi_label,
           breakdown.targets, classes);
  for (const int64_t index : classes) transfer(breakdown.classes[index]);
}

}  // namespace redpoll
