// IDX files, the format of MNIST and its relatives.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/tensor.h"
#include "host/readers/files/input_file.h"

namespace redpoll {

bool looks_like_idx(std::string_view head);

Result<Tensor> read_idx(InputFile& file);

/// The file beside this one whose name has "labels" for "images", gzipped or not.
std::optional<std::string> find_labels_file(const std::string& images_path);

/// The images file in `folder` for `part`, which is "train" or "test". With `any_part`, a folder's only
/// images file serves whatever its name.
Result<std::string> find_images_file(const std::string& folder, std::string_view part, bool any_part);

}  // namespace redpoll
