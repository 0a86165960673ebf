// IDX files, the format of MNIST and its relatives.
#pragma once

#include <string>
#include <string_view>

#include "host/readers/files/input_file.h"
#include "host/readers/request.h"

namespace redpoll {

bool looks_like_idx(std::string_view head);

/// A file of images, with the file of labels that lies beside it.
Result<LoadedData> read_idx(InputFile& file, const DataRequest& request);

/// The images file in `folder` for `part`, which is "train" or "test". With `any_part`, a folder's only
/// images file serves whatever its name.
Result<std::string> find_images_file(const std::string& folder, std::string_view part, bool any_part);

}  // namespace redpoll
