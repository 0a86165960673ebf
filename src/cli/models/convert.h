// `redpoll convert`: a model from one format to another.
#pragma once

#include "cli/commands.h"

namespace redpoll {

struct ConvertOptions {
  std::string in;
  std::string out;
  std::string loss;
  int64_t batch_size = 0;  // 0 for the default
  bool inference = false;
};

Result<Report> convert_command(const ConvertOptions& options);

}  // namespace redpoll
