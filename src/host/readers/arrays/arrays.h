// Examples from named arrays: which of them are the inputs, the labels and the devices.
#pragma once

#include <string>

#include "host/readers/arrays/npy.h"
#include "host/readers/files/folders.h"
#include "host/readers/request.h"

namespace redpoll {

/// An .npz or safetensors file; or an .npy file of inputs, whose labels lie beside it.
Result<LoadedData> read_arrays(InputFile& file, const DataRequest& request);
/// A folder of .npy files.
Result<LoadedData> read_arrays(const Listing& folder, const DataRequest& request);

/// The index of each label among the classes, which `data` gets. Empty if the labels are such indices
/// already.
Result<std::optional<Tensor>> number_classes(const StoredArray& labels, const DataRequest& request,
                                             LoadedData& data);

/// Fails if the request names a part, and `name`, of an array or a file, has no word for that part.
Status check_part(const std::string& name, const DataRequest& request);

}  // namespace redpoll
