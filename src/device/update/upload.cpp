#include "device/update/upload.h"

#include <algorithm>

#include "device/update/compression.h"
#include "device/update/masking.h"
#include "device/update/ring.h"

namespace redpoll {

int64_t upload_bytes(const UploadTerms& terms, const UpdateLayout& layout) {
  const size_t floats = terms.is_masked() ? masked_size(terms.masking)
                                          : packed_size(terms.compression, layout.differences, terms.keep) +
                                                sizeof(float) * layout.values;
  return static_cast<int64_t>(floats + (terms.masks_counters ? 0 : sizeof(int64_t) * layout.counters));
}

Status check_terms(const UploadTerms& terms, const UpdateLayout& layout) {
  const MaskingTerms& masking = terms.masking;
  const ScoreTerms& scores = terms.scores;
  const auto is_size = [](double number) { return number >= 0 && number <= kLargestFloat; };
  const bool is_top_k = terms.compression == Compression::kTopK;
  const bool adapts = terms.first_clip_norm != 0;
  Status status = require_all({
      {is_size(terms.clip_norm) && is_size(terms.step) && is_size(terms.range),
       "a size is negative or too large"},
      {terms.weight_cap >= 1, "weight_cap is below 1"},
      {terms.first_clip_norm >= 0 && terms.first_clip_norm < kDifferenceGrid.limit,
       "first_clip_norm is out of range"},
      {terms.clip_norm > 0 || (!adapts && !terms.is_private), "privacy needs a clip_norm"},
      {!is_top_k || (terms.keep > 0 && terms.keep <= 1), "top-k must keep a share of up to 1"},
      {terms.is_masked() || !terms.masks_counters, "masks_counters needs masking"},
      {!terms.is_private || terms.range == 0, "a private job has no range"},
      {!terms.is_private || layout.values + layout.counters == 0, "privacy cannot cover buffers"},
      {scores.copies == 0 || (terms.is_private && scores.copies > 0 &&
                              scores.copies <= static_cast<int64_t>(layout.differences) && scores.size > 0 &&
                              scores.size < kDifferenceGrid.limit),
       "the score's copies or size are out of range"},
  });
  if (status.ok() && terms.is_masked()) {
    status = require_all({
        {std::pair(masking.narrow, masking.wide) == ring_sizes(terms, layout), "the ring has the wrong size"},
        {masking.ring_bits >= 1 && masking.ring_bits <= 64, "ring_bits is not from 1 to 64"},
        {terms.step == 0 || !adapts, "one shared scale cannot go with an adaptive clip norm"},
        {!is_top_k, "top-k cannot be masked"},
    });
  }
  return std::move(status).within("the job's terms for its uploads do not suit its model");
}

Bytes pack_weights(const NamedTensors& weights, const UpdateLayout& layout, Compression kind,
                   int64_t version) {
  std::vector<float> numbers(layout.differences);
  for (const UpdatePart& part : layout.parts) {
    if (part.kind != PartKind::kDifference) continue;
    const Tensor& tensor = *find_tensor(weights, part.name);
    convert_elements(tensor.bytes().data(), tensor.dtype(), &numbers[part.offset], DType::kFloat32,
                     part.size);
  }
  if (!can_pack(numbers, kind)) return {};
  return pack(numbers, kind, 0, RandomKey().with("download").with(static_cast<uint64_t>(version)));
}

Status unpack_weights(ByteView packed, const UpdateLayout& layout, Compression kind, NamedTensors& weights) {
  std::vector<float> numbers(layout.differences);
  RP_TRY(unpack(packed, kind, 0, numbers));
  for (const UpdatePart& part : layout.parts) {
    if (part.kind != PartKind::kDifference) continue;
    Tensor& tensor = std::ranges::find(weights, part.name, &NamedTensor::name)->tensor;
    convert_elements(&numbers[part.offset], DType::kFloat32, tensor.bytes().data(), tensor.dtype(),
                     part.size);
  }
  return {};
}

}  // namespace redpoll
