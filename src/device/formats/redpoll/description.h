// The flatbuffer in a .redpoll file, to and from a Model.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll {

/// Says where a tensor's bytes are, and how to read them.
struct WeightBlock {
  DType dtype = DType::kFloat32;
  Shape shape;
  uint64_t offset = 0;
};

struct Description {
  Model model;                      // with empty state tensors, and not yet validated
  std::vector<WeightBlock> blocks;  // one for each of `model.state`
};

/// `offsets` has an entry for each of `model.state`.
Bytes encode_description(const Model& model, std::span<const uint64_t> offsets);

Result<Description> decode_description(ByteView bytes);

}  // namespace redpoll
