// From a trained update to what leaves the device. Simulated and real devices both run this.
#pragma once

#include "base/bytes.h"
#include "base/random.h"
#include "device/update/accumulator.h"
#include "device/update/terms.h"

namespace redpoll {

/// Among a device's own tensors: what top-k has not sent so far.
constexpr const char* kResidualName = "redpoll.residual";

struct PreparedUpdate {
  /// Then it is not to be sent. Under privacy there is none: whether training diverged would tell of the
  /// data, so such an update becomes zeros.
  std::optional<UpdateFault> fault;
  Bytes packed;  // the differences, if they are compressed and not masked; else they are sent whole
};

/// Clips, and then compresses or fills the ring. What `packed` stands for is left in the differences. `start`
/// is as for `find_fault`.
PreparedUpdate prepare_update(Update& update, const UploadTerms& terms, const UpdateLayout& layout,
                              RandomKey key, NamedTensors& own, const NamedTensors& start = {});

/// Of the numbers that are sent.
int64_t upload_bytes(const UploadTerms& terms, const UpdateLayout& layout);

/// Refuses terms that do not suit the model, as from a server that is wrong.
Status check_terms(const UploadTerms& terms, const UpdateLayout& layout);

/// The trainable tensors among a version's weights, packed for download; and those weights as a device
/// unpacks them. `weights` has a tensor for each part of the layout. Weights that cannot be packed give no
/// bytes.
Bytes pack_weights(const NamedTensors& weights, const UpdateLayout& layout, Compression kind,
                   int64_t version);
Status unpack_weights(ByteView packed, const UpdateLayout& layout, Compression kind, NamedTensors& weights);

}  // namespace redpoll
