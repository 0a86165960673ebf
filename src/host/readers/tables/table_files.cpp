#include "host/readers/tables/table_files.h"

#include <algorithm>
#include <filesystem>

#include "host/readers/formats.h"
#include "host/readers/images/image_folder.h"
#include "host/readers/tables/json_lines.h"

namespace redpoll {
namespace {

using Paths = std::vector<std::string>;

ParquetOpener& parquet_opener() {
  static ParquetOpener opener;
  return opener;
}

bool has_parquet_extension(const std::string& name) {
  return has_extension(name, ".parquet") || has_extension(name, ".pq");
}

Result<LoadedData> read_parquet_files(const Paths& paths, const std::string& folder,
                                      const DataRequest& request) {
  const std::string& name = folder.empty() ? paths[0] : folder;
  if (!parquet_opener()) {
    return unsupported(name, ": this program does not read Parquet, but the Python package's command does. ",
                       "Install that with pyarrow: pip install '.[parquet]', in a clone of Redpoll");
  }
  const std::shared_ptr<const TypedTable> table = RP_TRY(parquet_opener()(paths, folder).within(name));
  return read_table(*table, name, request);
}

// Also those in partitions, which are folders such as "user=ann". Spark's own files start with "_".
Status find_parquet_files(const Listing& folder, int depth, Paths& paths) {
  for (const std::string& name : folder.files) {
    if (has_parquet_extension(name) && !name.starts_with('_')) paths.push_back(folder.path_of(name));
  }
  for (const std::string& name : folder.folders) {
    if (name.find('=') == std::string::npos) continue;
    RP_TRY(check_depth(folder, depth));
    RP_TRY(find_parquet_files(RP_TRY(list_folder(folder.path_of(name))), depth + 1, paths));
  }
  return {};
}

// Files named .json count only if there are no others, since one may describe those.
Result<Paths> find_json_lines_files(const Listing& folder) {
  Paths paths;
  for (const std::string& name : folder.files) {
    if (has_json_lines_extension(name)) paths.push_back(folder.path_of(name));
  }
  // Beside folders of images, such a file is their metadata.
  if (!folder.folders.empty() || has_image_files(folder) || !folder.files_ending(".npy").empty())
    return Paths();
  if (!paths.empty()) return paths;
  for (const std::string& name : folder.files_ending(".json")) {
    if (!is_json_lines(RP_TRY(InputFile::open(paths.emplace_back(folder.path_of(name)))))) return Paths();
  }
  return paths;
}

// Files such as "train-00000-of-00002.parquet" are of a part. Validation data stands in for test data.
Result<Paths> of_requested_part(const Paths& paths, const DataRequest& request) {
  const auto part_of = [](const std::string& path) {
    return part_in_name(std::filesystem::path(path).filename().string());
  };
  if (!request.names_part &&
      std::ranges::all_of(paths, [&](const auto& path) { return part_of(path) == part_of(paths[0]); }))
    return paths;
  for (const DataPart part : {DataPart::kTrain, DataPart::kTest, DataPart::kValidation}) {
    Paths found = paths;
    std::erase_if(found, [&](const std::string& path) { return part_of(path) != part; });
    if (request.accepts(part) && !found.empty()) return found;
  }
  return request.no_such_part();
}

}  // namespace

void set_parquet_opener(ParquetOpener opener) { parquet_opener() = std::move(opener); }

bool is_parquet(const InputFile& file) {
  constexpr std::string_view kMagic = "PAR1";
  return file.head().starts_with(kMagic) &&
         (has_parquet_extension(file.path()) || file.head().find('\0') != std::string_view::npos);
}

Result<LoadedData> read_parquet(const std::string& path, const DataRequest& request) {
  return read_parquet_files({path}, "", request);
}

Result<LoadedData> read_json_lines(InputFile& file, const DataRequest& request) {
  const std::shared_ptr<const TypedTable> table = RP_TRY(parse_json_lines(file));
  return read_table(*table, file.path(), request);
}

Result<std::optional<LoadedData>> read_table_folder(const Listing& folder, const DataRequest& request) {
  Paths paths;
  RP_TRY(find_parquet_files(folder, 0, paths));
  const bool are_parquet = !paths.empty();
  if (!are_parquet) paths = RP_TRY(find_json_lines_files(folder));
  if (paths.empty()) return std::nullopt;
  paths = RP_TRY(of_requested_part(paths, request).within(folder.path));
  LoadedData data = RP_TRY(are_parquet ? read_parquet_files(paths, folder.path, request)
                                       : read_table(*RP_TRY(parse_json_lines(paths)), folder.path, request));
  data.has_own_order = !have_certain_order(paths);
  return data;
}

}  // namespace redpoll
