// The binary files of CIFAR-10 and CIFAR-100.
#pragma once

#include <string>
#include <vector>

#include "host/readers/files/folders.h"
#include "host/readers/request.h"

namespace redpoll {

/// The folder's files of the requested part, such as data_batch_1.bin; none if it is no folder of CIFAR's.
std::vector<std::string> find_cifar_files(const Listing& folder, const DataRequest& request);

/// The classes are named in a file beside them, if that is there. CIFAR-100 gives its fine labels, unless
/// the request's label is "coarse".
Result<LoadedData> read_cifar(const std::vector<std::string>& paths, const std::string& name,
                              const DataRequest& request);

}  // namespace redpoll
