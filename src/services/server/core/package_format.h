// A package is a safetensors file:
//   redpoll_package        the format's version, as one int64
//   definition, model      JSON and a .redpoll file, as bytes
//   data.N, target.N       the evaluation data's columns; "pixels" stands for "data" in a column of those
#pragma once

#include "services/server/core/package.h"

namespace redpoll {

/// `decode_package` without its checks.
Result<JobPackage> read_package(ByteView bytes);

/// As a package names and holds them. The data set must be one in memory.
NamedTensors columns_of(const Dataset& dataset);

}  // namespace redpoll
