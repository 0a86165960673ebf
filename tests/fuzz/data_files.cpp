#include "fuzz/data_files.h"

#include <fstream>

#include "base/scratch_folder.h"
#include "host/readers/load.h"

namespace redpoll::fuzz {
namespace {

constexpr int64_t kMaxRows = 16;
constexpr int64_t kMaxDataElements = 1 << 16;

}  // namespace

std::string as_data_file(ByteView content, const std::string& name) {
  static const ScratchFolder kFolder;
  // Each name has a folder of its own, since a reader may look at a file's neighbours.
  std::filesystem::create_directory(kFolder / name);
  std::string path = kFolder / text(name, "/", name);
  std::ofstream(path, std::ios::binary) << as_text(content);
  return path;
}

Status read_data_file(ByteView content, const std::string& name) {
  const std::string path = as_data_file(content, name);
  const LoadedData data = RP_TRY(load_data({.source = path, .labels_optional = true}));
  const std::vector<ColumnSpec>& columns = data.dataset->layout().columns;
  for (size_t column = 0; column < columns.size(); ++column) {
    if (element_count(columns[column].shape) > kMaxDataElements) continue;
    Tensor example(columns[column].dtype, columns[column].shape);
    for (int64_t row = 0; row < std::min(kMaxRows, data.dataset->size()); ++row)
      RP_TRY(data.dataset->read(column, {&row, 1}, example));
  }
  return {};
}

}  // namespace redpoll::fuzz
