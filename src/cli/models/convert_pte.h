// What `redpoll convert` does apart when it reads an ExecuTorch file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/models/convert.h"

namespace redpoll {

/// Between .pte and .bpte the program goes byte for byte, unless an option asks for another. Nothing is done
/// in any other case.
Result<std::optional<Report>> repack_program(const ConvertOptions& options);

/// What the file has beside the one method that is read as a model.
Result<std::vector<std::string>> beside_the_method(const std::string& path);

}  // namespace redpoll
