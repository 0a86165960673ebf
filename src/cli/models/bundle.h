// `redpoll bundle` and `redpoll verify`: ExecuTorch programs with test cases.
#pragma once

#include "cli/commands.h"
#include "device/formats/bundle/verify_bundle.h"

namespace redpoll {

struct BundleOptions {
  std::string model;
  std::string data;
  std::string label;
  std::string out;
  std::string dir;
  int64_t cases = 0;       // 0 for the default
  int64_t batch_size = 0;  // likewise
  bool train = false;
  std::vector<std::string> overrides;
};

struct VerifyOptions {
  std::string file;
  Tolerance tolerance;
};

Result<Report> bundle_command(const BundleOptions& options);
Result<Report> verify_command(const VerifyOptions& options);

}  // namespace redpoll
