// What `redpoll convert` does for an EXIR archive or a .pt2 file, beyond the model that is read from it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/models/convert.h"
#include "host/interop/exir/exir.h"

namespace redpoll {

/// From one EXIR archive to another, without loss. Nothing if the options ask for anything else.
Result<std::optional<Report>> copy_archive(const ConvertOptions& options);

/// What such a file holds and its model does not; empty for any other file.
struct BesideTheModel {
  std::vector<std::string> lost;
  exir::ExtraFiles extra_files;
};

Result<BesideTheModel> beside_the_model(const std::string& path);

}  // namespace redpoll
