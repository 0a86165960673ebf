// Looking into folders of data.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace redpoll {

/// Names in the order of their bytes, without what is hidden or what archivers and notebooks leave behind.
struct Listing {
  std::string path;
  std::vector<std::string> files;
  std::vector<std::string> folders;

  std::string path_of(const std::string& name) const;
  /// In any letter case, and also with ".gz" after it.
  std::vector<std::string> files_ending(std::string_view extension) const;
};

Result<Listing> list_folder(const std::string& path);

/// Whether files that are in the order of their bytes are so in any program's listing: they are in one
/// folder, and their names are as long, unlike part-2 and part-10.
bool have_certain_order(const std::vector<std::string>& paths);

/// Refuses to go further down from a folder that is `depth` below the one that the user named. Links may make
/// folders endless.
Status check_depth(const Listing& folder, int depth);

/// In any letter case, and also with ".gz" after it.
bool has_extension(std::string_view name, std::string_view extension);

}  // namespace redpoll
