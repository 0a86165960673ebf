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
  const auto is_size = [](double number) {
    return number >= 0 && number <= std::numeric_limits<float>::max();
  };
  bool is_sound = is_size(terms.clip_norm) && is_size(terms.step) && is_size(terms.range) &&
                  terms.weight_cap >= 1 && terms.first_clip_norm >= 0 &&
                  terms.first_clip_norm < kDifferenceGrid.limit &&
                  (terms.clip_norm > 0 || (terms.first_clip_norm == 0 && !terms.is_private)) &&
                  (terms.compression != Compression::kTopK || (terms.keep > 0 && terms.keep <= 1)) &&
                  (terms.is_masked() || !terms.masks_counters) && (!terms.is_private || terms.range == 0) &&
                  (!terms.is_private || layout.values + layout.counters == 0);
  if (terms.is_masked()) {
    is_sound = is_sound && std::pair(masking.narrow, masking.wide) == ring_sizes(terms, layout) &&
               masking.ring_bits >= 1 && masking.ring_bits <= 64 &&
               (terms.step == 0 || terms.first_clip_norm == 0) && terms.compression != Compression::kTopK;
  }
  return is_sound ? Status() : invalid("the job's terms for its uploads do not suit its model");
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
