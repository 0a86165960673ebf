#include "host/readers/files/folders.h"

#include <algorithm>
#include <filesystem>

#include "device/data/tables/unicode.h"

namespace redpoll {

std::string Listing::path_of(const std::string& name) const {
  return (std::filesystem::path(path) / name).string();
}

std::vector<std::string> Listing::files_ending(std::string_view extension) const {
  std::vector<std::string> found = files;
  std::erase_if(found, [&](const std::string& name) { return !has_extension(name, extension); });
  return found;
}

Result<Listing> list_folder(const std::string& path) {
  Listing listing{path};
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(path.empty() ? "." : path, failure), end;
       !failure && entry != end; entry.increment(failure)) {
    std::string name = entry->path().filename().string();
    if (name.starts_with('.') || name == "__MACOSX" || name == "__pycache__" || name == "@eaDir") continue;
    std::error_code ignored;
    (entry->is_directory(ignored) ? listing.folders : listing.files).push_back(std::move(name));
  }
  if (failure) return Error{ErrorKind::kNotFound, text(path, ": cannot read: ", failure.message())};
  std::ranges::sort(listing.files);
  std::ranges::sort(listing.folders);
  return listing;
}

bool have_certain_order(const std::vector<std::string>& paths) {
  return std::ranges::all_of(paths, [&](const std::string& path) {
    return path.size() == paths[0].size() &&
           std::filesystem::path(path).parent_path() == std::filesystem::path(paths[0]).parent_path();
  });
}

Status check_depth(const Listing& folder, int depth) {
  constexpr int kMaxDepth = 8;
  return depth < kMaxDepth ? Status()
                           : invalid(folder.path, ": folders may be nested at most ", kMaxDepth, " deep");
}

bool has_extension(std::string_view name, std::string_view extension) {
  const std::string lower = folded(name);
  return lower.ends_with(extension) || lower.ends_with(text(extension, ".gz"));
}

}  // namespace redpoll
