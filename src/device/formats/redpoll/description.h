// The flatbuffer in a .redpoll file, to and from a Model.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "device/formats/redpoll/base_file.h"

namespace redpoll {

/// Where a tensor's bytes are.
struct Placement {
  uint64_t offset = 0;
  std::optional<uint32_t> base_crc32;  // of its bytes, if the offset is in the base and not in the file
};

/// Says where a tensor's bytes are, and how to read them.
struct WeightBlock {
  DType dtype = DType::kFloat32;
  Shape shape;
  Placement placement;
};

struct Description {
  Model model;                      // with empty state tensors, and not yet validated
  std::vector<WeightBlock> blocks;  // one for each of `model.state`
  std::optional<BaseId> base;       // of a detached file
};

/// `placements` has an entry for each of `model.state`.
Bytes encode_description(const Model& model, std::span<const Placement> placements,
                         const std::optional<BaseId>& base = {});

Result<Description> decode_description(ByteView bytes);

/// The fields of the file that hold a description. What has no field of its own is JSON among the metadata.
struct StoredDescription {
  std::vector<std::string> classes;
  std::vector<float> mean;  // of the first input
  std::vector<float> deviation;
  std::map<std::string, std::string> metadata;  // the model's own, too
};

StoredDescription stored_description(const Model& model);

/// Sets the model's description and metadata.
Status restore_description(StoredDescription stored, Model& model);

/// Whether a reader that knows only the fields, and the columns' names and categories, would train wrongly.
bool needs_whole_description(const DataDescription& description);

}  // namespace redpoll
