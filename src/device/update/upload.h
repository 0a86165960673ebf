// What a job's terms mean for the size of an upload, and weights that are compressed for download.
#pragma once

#include "base/bytes.h"
#include "device/update/accumulator.h"
#include "device/update/terms.h"

namespace redpoll {

/// The bytes of an upload's numbers, without its header.
int64_t upload_bytes(const UploadTerms& terms, const UpdateLayout& layout);

/// Refuses terms that do not suit the model, which only a faulty server sends.
Status check_terms(const UploadTerms& terms, const UpdateLayout& layout);

/// The trainable tensors among a version's weights, packed for download; and those weights as a device
/// unpacks them. `weights` has a tensor for each part of the layout. Weights that cannot be packed give no
/// bytes.
Bytes pack_weights(const NamedTensors& weights, const UpdateLayout& layout, Compression kind,
                   int64_t version);
Status unpack_weights(ByteView packed, const UpdateLayout& layout, Compression kind, NamedTensors& weights);

}  // namespace redpoll
