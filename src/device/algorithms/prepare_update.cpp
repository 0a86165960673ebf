#include "device/algorithms/prepare_update.h"

#include <algorithm>
#include <cmath>

#include "device/update/clipping.h"
#include "device/update/compression.h"
#include "device/update/ring.h"
#include "device/update/sparse_rows.h"

namespace redpoll {
namespace {

bool needs_every_number(const Algorithm& algorithm, const UploadTerms& terms) {
  return !terms.takes_rows || terms.is_masked() || terms.compression != Compression::kNone ||
         algorithm.changes_upload();
}

}  // namespace

PreparedUpdate prepare_update(Update& update, const Algorithm& algorithm, const UploadTerms& terms,
                              const UpdateLayout& layout, RandomKey key, NamedTensors& own,
                              const NamedTensors& start) {
  const bool is_dense = needs_every_number(algorithm, terms);
  is_dense ? make_dense(update) : drop_unchanged_rows(update, layout);
  std::vector<float>& change = update.differences;
  const bool is_finite =
      (terms.clip_norm == 0 || std::isfinite(norm_of(change))) && std::isfinite(update.loss);
  if (terms.is_private) {
    if (!is_finite) std::ranges::fill(change, 0);
    update.examples = std::min(update.examples, terms.weight_cap);
    update.has_loss = false;
    update.loss = 0;
  }
  for (const Algorithm::UploadHook hook : algorithm.before_clipping) hook(update, own);
  if (terms.clip_norm > 0 && is_finite) clip(update, terms.clip_norm);

  PreparedUpdate prepared{find_fault(update, layout, start)};
  if (!prepared.fault && terms.is_masked()) prepared.fault = find_range_fault(update, terms, layout);
  if (prepared.fault) return prepared;
  if (terms.is_masked()) {
    if (algorithm.after_compression != nullptr) algorithm.after_compression(update, own);
    to_ring(update, terms, key.with("rounding"));
    return prepared;
  }
  if (algorithm.before_compression != nullptr) algorithm.before_compression(update, own);
  if (terms.compression != Compression::kNone && can_pack(change, terms.compression)) {
    prepared.packed = pack(change, terms.compression, terms.keep, key.with("rounding"));
    unpack(prepared.packed, terms.compression, terms.keep, change).value();
  }
  if (algorithm.after_compression != nullptr) algorithm.after_compression(update, own);
  if (is_dense && terms.takes_rows) {
    // Rounding leaves zeros as they are, and the few other rows may take less as floats than all do packed.
    drop_unchanged_rows(update, layout);
    const size_t buffers = sizeof(float) * layout.values + sizeof(int64_t) * layout.counters;
    if (!update.rows.empty() && static_cast<size_t>(held_bytes(update)) < prepared.packed.size() + buffers)
      prepared.packed = Bytes();
  }
  return prepared;
}

}  // namespace redpoll
