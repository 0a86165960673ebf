#include "host/readers/load.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/map_each.h"
#include "device/data/images/pixels.h"
#include "device/formats/sniff.h"
#include "host/charset/text_encoding.h"
#include "host/readers/formats.h"
#include "host/readers/images/image_decoding.h"
#include "host/readers/images/image_folder.h"
#include "host/readers/parts.h"
#include "host/readers/tables/json_lines.h"
#include "host/readers/tables/table_files.h"
#include "host/readers/texts/texts.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolderVariable = "REDPOLL_FASHION_MNIST";
constexpr const char* kDebianFolder = "/usr/share/datasets/fashion-mnist";

Result<std::string> find_fashion_mnist(const std::string& source) {
  const std::string part = source.substr(kFashionMnist.size());
  if (part != "train" && part != "test") {
    return invalid(quote(source), " is unknown; there are fashion-mnist:train and fashion-mnist:test");
  }
  const char* named = std::getenv(kFolderVariable);
  Result<std::string> found =
      find_images_file(named != nullptr && *named != 0 ? named : kDebianFolder, part, false);
  if (found.ok()) return found;
  return Error{ErrorKind::kNotFound,
               text(source, " was not found (", found.error().message,
                    "). Run `sudo apt-get install dataset-fashion-mnist`, or put the four files from "
                    "https://github.com/zalandoresearch/fashion-mnist in a folder and set ",
                    kFolderVariable, " to it")};
}

bool is_json(std::string_view start) {
  return start.substr(std::min(start.find_first_not_of(" \t\r\n"), start.size())).starts_with('{');
}

Result<LoadedData> load_file(const std::string& path, const DataRequest& request) {
  InputFile file = RP_TRY(InputFile::open(path));
  const std::string_view head = file.head();
  if (head.empty()) return invalid(path, ": the file is empty");
  if (holds_plain_texts(file, request)) {
    RP_TRY(check_part(fs::path(path).filename().string(), request).within(path));
    return read_text_lines(RP_TRY(file.read_rest()), path, request);
  }
  if (head.starts_with(kNpyMagic) || is_zip(bytes_of(head)) || format_of(bytes_of(head)) == "safetensors")
    return read_arrays(file, request);
  if (has_extension(path, ".bin")) return read_cifar({path}, path, request);
  if (looks_like_idx(head)) return read_idx(file, request);
  if (looks_like_image(head)) return read_image_file(path, request);
  RP_TRY(check_part(fs::path(path).filename().string(), request).within(path));
  if (is_parquet(file)) return read_parquet(path, request);
  if (is_json_lines(file)) return read_json_lines(file, request);
  // Refuses a large binary file by its start.
  if (is_json(RP_TRY(decode_text_start(head).within(path)))) return read_leaf(file, request);
  return read_csv(RP_TRY(file.read_rest()), path, request);
}

// The folder of the part that is asked for, or the one that an archive wraps everything in.
Result<std::optional<std::string>> inner_folder(const Listing& folder, DataRequest& request) {
  if (request.for_prediction && has_image_files(folder)) return std::nullopt;
  const std::vector<PartFolder> parts = RP_TRY(find_parts(folder));
  if (parts.size() > 1 || (!parts.empty() && request.names_part)) {
    request.names_part = false;
    return RP_TRY(choose_part(folder, parts, request));
  }
  // A folder with files of data is not one that only wraps another.
  const bool has_own_data = !folder.files_ending(".npy").empty() || !folder.files_ending(".bin").empty();
  const bool is_wanted = !parts.empty() && request.accepts(parts[0].part);
  if (!is_wanted && (has_own_data || (parts.empty() && folder.folders.size() != 1))) return std::nullopt;
  const std::string inner = folder.path_of(parts.empty() ? folder.folders[0] : parts[0].name);
  return RP_TRY(is_class_folder(inner)) ? std::nullopt : std::optional(inner);
}

Result<LoadedData> load_folder(const std::string& path, DataRequest request, int depth = 0) {
  const Result<std::string> idx = find_images_file(path, request.part_name(), !request.names_part);
  if (idx.ok()) return load_file(*idx, request);
  const Listing folder = RP_TRY(list_folder(path));
  if (std::optional<LoadedData> table = RP_TRY(read_table_folder(folder, request))) return std::move(*table);
  if (request.known().text && RP_TRY(find_parts(folder)).empty() && RP_TRY(is_text_folder(folder)))
    return request.names_part ? request.no_such_part().within(path) : read_text_folder(folder, request);
  if (const std::optional<std::string> inner = RP_TRY(inner_folder(folder, request))) {
    RP_TRY(check_depth(folder, depth));
    return load_folder(*inner, std::move(request), depth + 1);
  }
  if (const std::vector<std::string> files = find_cifar_files(folder, request); !files.empty()) {
    LoadedData data = RP_TRY(read_cifar(files, folder.path, request));
    data.has_own_order = !have_certain_order(files);
    return data;
  }
  if (!folder.files_ending(".npy").empty()) return read_arrays(folder, request);
  if (!folder.folders.empty() || has_image_files(folder)) return read_image_folder(folder, request);
  // Or else the test data might be the training data.
  if (request.names_part) return request.no_such_part().within(path);
  std::vector<std::string> files = folder.files_ending(".json");
  for (std::string& name : files) name = folder.path_of(name);
  if (!files.empty()) return read_leaf(files, folder.path, request);
  return Error{
      idx.error().kind,
      text(idx.error().message,
           ". Nor has it folders of images, .npy, Parquet or JSON Lines files, or CIFAR's or LEAF's files")};
}

Result<LoadedData> load_source(DataRequest request) {
  if (request.table) return read_table(*request.table, request.source, request);
  std::string path = request.source;
  if (is_named_data(path)) return load_file(RP_TRY(find_fashion_mnist(path)), request);
  std::error_code ignored;
  request.names_part = (path.ends_with(":train") || path.ends_with(":test")) && !fs::exists(path, ignored);
  if (request.names_part) {
    request.part = path.ends_with(":train") ? DataPart::kTrain : DataPart::kTest;
    path.resize(path.rfind(':'));
  }
  return fs::is_directory(path, ignored) ? load_folder(path, request) : load_file(path, request);
}

// For private data. Devices stay, even with no example left, so that the fleet does not depend on what a
// device holds.
Status drop_examples_without_class(LoadedData& data) {
  const DataLayout& layout = data.dataset->layout();
  std::vector<bool> is_dropped(static_cast<size_t>(data.dataset->size()));
  // In LEAF's texts, the classes number the inputs too.
  for (size_t column = data.format == DataFormat::kLeaf ? 0 : layout.data_count;
       column < layout.columns.size(); ++column) {
    if (layout.columns[column].dtype != DType::kInt64 || layout.columns[column].tokens) continue;
    const Tensor labels = RP_TRY(read_column(*data.dataset, column, DType::kInt64));
    const auto each = static_cast<size_t>(element_count(layout.columns[column].shape));
    for (size_t i = 0; const int64_t label : labels.as<int64_t>()) {
      if (label == kNoClass) is_dropped[i / each] = true;
      ++i;
    }
  }
  std::vector<int64_t> rows;
  std::vector<int32_t> owners;
  for (size_t row = 0; row < is_dropped.size(); ++row) {
    if (is_dropped[row]) continue;
    rows.push_back(static_cast<int64_t>(row));
    if (!data.owners.of_row.empty()) owners.push_back(data.owners.of_row[row]);
  }
  if (rows.empty())
    return invalid(data.dataset->name(), ": no label is among the classes, ", some_of(data.classes));
  StoredRows stored =
      data.stored_rows.value_or(StoredRows{data.dataset->size(), first_rows(data.dataset->size())});
  stored.of_example =
      map_each(rows, [&](int64_t row) { return stored.of_example[static_cast<size_t>(row)]; });
  data.stored_rows = std::move(stored);
  data.dataset = subset(std::move(data.dataset), std::move(rows));
  data.owners.of_row = std::move(owners);
  return {};
}

}  // namespace

Result<LoadedData> load_data(const DataRequest& request) {
  LoadedData data = RP_TRY(load_source(request));
  data.pixels =
      RP_TRY(find_pixels(*data.dataset, request.model, request.known_pixels(), request.may_describe_model()));
  data.dataset = with_pixels(std::move(data.dataset), data.pixels);
  if (!data.image) data.image = image_size_of(data.dataset->layout().columns[0]);
  if (!request.is_private) return data;
  data.warnings.clear();
  if (!data.classes.empty()) RP_TRY(drop_examples_without_class(data));
  return data;
}

}  // namespace redpoll
