#include "datasets/load.h"

#include <cstdlib>
#include <filesystem>

#include "datasets/csv_rows.h"
#include "datasets/idx.h"
#include "datasets/input_file.h"

namespace redpoll {
namespace {

constexpr std::string_view kFashionMnist = "fashion-mnist:";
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

Result<std::string> find_file(const DataRequest& request) {
  const std::string& source = request.source;
  if (is_named_data(source)) return find_fashion_mnist(source);
  std::error_code ignored;
  if (std::filesystem::is_directory(source, ignored))
    return find_images_file(source, request.default_part, true);
  if ((source.ends_with(":train") || source.ends_with(":test")) &&
      !std::filesystem::exists(source, ignored)) {
    const size_t colon = source.rfind(':');
    return find_images_file(source.substr(0, colon), source.substr(colon + 1), false);
  }
  return source;
}

Result<LoadedData> load_images(InputFile& file, const DataRequest& request) {
  const std::string& path = file.path();
  Tensor images = RP_TRY(read_idx(file));
  const bool pixels = images.dtype() == DType::kUInt8 && images.shape().size() > 1;
  if (images.shape()[0] == 0) return invalid(path, ": there are no examples");
  Examples examples{.name = is_named_data(request.source) ? request.source : path};
  examples.data.push_back({std::move(images), pixels, path});

  const std::optional<std::string> labels = find_labels_file(path);
  if (labels) {
    InputFile labels_file = RP_TRY(InputFile::open(*labels));
    examples.targets.push_back({RP_TRY(read_idx(labels_file)), false, *labels});
  } else if (!request.labels_optional) {
    return Error{ErrorKind::kNotFound,
                 text(path,
                      ": no labels were found: name a file such as train-images-idx3-ubyte, with "
                      "train-labels-idx1-ubyte beside it")};
  }
  return LoadedData{RP_TRY(dataset_in_memory(std::move(examples))), "idx", labels.value_or("")};
}

}  // namespace

bool is_named_data(const std::string& source) { return source.starts_with(kFashionMnist); }

Result<LoadedData> load_data(const DataRequest& request) {
  const std::string path = RP_TRY(find_file(request));
  InputFile file = RP_TRY(InputFile::open(path));
  if (file.head().empty()) return invalid(path, ": the file is empty");
  if (looks_like_idx(file.head())) return load_images(file, request);
  // Refuses a large binary file by its start.
  RP_TRY(decode_text(std::string(file.head())).within(path));
  Table table = RP_TRY(read_csv(RP_TRY(file.read_rest()), path, request.table));
  return LoadedData{RP_TRY(dataset_in_memory(std::move(table.examples))), "csv",
                    std::move(table.label_column), std::move(table.feature_names)};
}

}  // namespace redpoll
