#pragma once

#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <string>

#include "base/result.h"

namespace redpoll {

/// An empty folder that is removed with its content.
class ScratchFolder {
 public:
  ScratchFolder() { RP_CHECK(::mkdtemp(path_.data()) != nullptr); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }
  auto entry_count() const { return std::distance(std::filesystem::directory_iterator(path_), {}); }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "redpoll-XXXXXX";
};

}  // namespace redpoll
