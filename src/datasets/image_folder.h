// Folders of images: CLASS/image.png, or DEVICE/CLASS/image.png.
#pragma once

#include "datasets/folders.h"
#include "datasets/request.h"

namespace redpoll {

/// The images are decoded at once, to the size and channels that the model takes.
Result<LoadedData> read_image_folder(const Listing& root, const DataRequest& request);

}  // namespace redpoll
