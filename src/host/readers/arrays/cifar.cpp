// The binary files of CIFAR-10 and CIFAR-100.
#include <algorithm>
#include <filesystem>
#include <sstream>

#include "base/files.h"
#include "device/data/tables/unicode.h"
#include "host/charset/text_encoding.h"
#include "host/readers/formats.h"

namespace redpoll {
namespace {

constexpr int64_t kSide = 32;
constexpr size_t kImageBytes = 3 * kSide * kSide;

// A record is its labels, and then its red, green and blue planes.
struct RecordLayout {
  size_t label_bytes;
  size_t label_at;
  uint8_t classes;
  const char* names_file;

  size_t record_bytes() const { return label_bytes + kImageBytes; }

  bool suits(ByteView file) const {
    if (file.empty() || file.size() % record_bytes() != 0) return false;
    for (size_t at = label_at; at < file.size(); at += record_bytes()) {
      if (std::to_integer<uint8_t>(file[at]) >= classes) return false;
    }
    return true;
  }
};

constexpr RecordLayout kTen{.label_bytes = 1, .label_at = 0, .classes = 10, .names_file = "batches.meta.txt"};
constexpr RecordLayout kFine{
    .label_bytes = 2, .label_at = 1, .classes = 100, .names_file = "fine_label_names.txt"};
constexpr RecordLayout kCoarse{
    .label_bytes = 2, .label_at = 0, .classes = 20, .names_file = "coarse_label_names.txt"};

std::vector<std::string> class_names(const std::string& beside, const RecordLayout& layout) {
  const Result<Bytes> file =
      read_file(std::filesystem::path(beside).replace_filename(layout.names_file), kMaxTreeText);
  const Result<std::string> content = decode_text(file.ok() ? std::string(as_text(*file)) : "");
  std::istringstream lines(content.ok() ? *content : "");
  std::vector<std::string> names;
  for (std::string name; lines >> name;) names.push_back(name);
  return names.size() == layout.classes ? names : std::vector<std::string>();
}

}  // namespace

std::vector<std::string> find_cifar_files(const Listing& folder, const DataRequest& request) {
  std::vector<std::string> paths;
  for (const std::string& name : folder.files_ending(".bin")) {
    if (name.starts_with(request.part_name()) ||
        (request.is_for_training() && name.starts_with("data_batch")))
      paths.push_back(folder.path_of(name));
  }
  return paths;
}

Result<LoadedData> read_cifar(const std::vector<std::string>& paths, const std::string& name,
                              const DataRequest& request) {
  std::vector<SharedBytes> files;
  size_t bytes = 0;
  for (const std::string& path : paths) {
    files.push_back(RP_TRY(map_data(path)));
    bytes += files.back().view.size();
  }
  if (bytes > kMaxDataBytes) return data_too_large().within(name);
  const RecordLayout& layout = kTen.suits(files[0].view)                          ? kTen
                               : folded(join(request.options.labels)) == "coarse" ? kCoarse
                                                                                  : kFine;
  for (size_t i = 0; i < files.size(); ++i) {
    if (layout.suits(files[i].view)) continue;
    return invalid(paths[i], ": truncated, or no file of CIFAR's: its ", files[i].view.size(),
                   " bytes are not records of ", kTen.record_bytes(), " or ", kFine.record_bytes(),
                   " bytes that start with labels");
  }

  const auto count = static_cast<int64_t>(bytes / layout.record_bytes());
  Tensor images(DType::kUInt8, {count, 3, kSide, kSide});
  Tensor labels(DType::kInt64, {count});
  size_t row = 0;
  for (const SharedBytes& file : files) {
    for (ByteView rest = file.view; !rest.empty(); rest = rest.subspan(layout.record_bytes()), ++row) {
      labels.as<int64_t>()[row] = std::to_integer<int64_t>(rest[layout.label_at]);
      std::ranges::copy(rest.subspan(layout.label_bytes, kImageBytes), &images.bytes()[row * kImageBytes]);
    }
  }
  LoadedData data{
      .format = DataFormat::kCifar, .labels = "in each record", .classes = class_names(paths[0], layout)};
  // A model's own names are the user's choice.
  if (!request.reads_labels() || !request.known().classes.empty()) data.classes.clear();
  Examples examples{.name = name};
  examples.data.push_back({.values = std::move(images), .pixels = true});
  if (request.reads_labels()) examples.targets.push_back({std::move(labels)});
  data.dataset = RP_TRY(dataset_in_memory(std::move(examples)));
  return data;
}

}  // namespace redpoll
