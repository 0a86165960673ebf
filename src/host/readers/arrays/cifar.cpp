#include "host/readers/arrays/cifar.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "base/files.h"
#include "host/charset/text_encoding.h"
#include "host/readers/files/input_file.h"
#include "host/readers/files/mapped_file.h"
#include "host/readers/names.h"
#include "host/readers/request_rules.h"

namespace redpoll {
namespace {

constexpr int64_t kSide = 32;
constexpr size_t kImageBytes = 3 * kSide * kSide;

// A record is its labels, and then its red, green and blue planes.
struct Kind {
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

constexpr Kind kTen{1, 0, 10, "batches.meta.txt"};
constexpr Kind kFine{2, 1, 100, "fine_label_names.txt"};
constexpr Kind kCoarse{2, 0, 20, "coarse_label_names.txt"};

std::vector<std::string> class_names(const std::string& beside, const Kind& kind) {
  const Result<Bytes> file =
      read_file(std::filesystem::path(beside).replace_filename(kind.names_file), kMaxTreeText);
  const Result<std::string> content = decode_text(file.ok() ? std::string(as_text(*file)) : "");
  std::istringstream lines(content.ok() ? *content : "");
  std::vector<std::string> names;
  for (std::string name; lines >> name;) names.push_back(name);
  return names.size() == kind.classes ? names : std::vector<std::string>();
}

}  // namespace

std::vector<std::string> find_cifar_files(const Listing& folder, const std::string& part) {
  std::vector<std::string> paths;
  for (const std::string& name : folder.files_ending(".bin")) {
    if (name.starts_with(part) || (part == "train" && name.starts_with("data_batch")))
      paths.push_back(folder.path_of(name));
  }
  return paths;
}

Result<LoadedData> read_cifar(const std::vector<std::string>& paths, const std::string& name,
                              const DataRequest& request) {
  std::vector<SharedContent> files;
  size_t bytes = 0;
  for (const std::string& path : paths) {
    files.push_back(RP_TRY(map_file(path)));
    bytes += files.back().bytes.size();
  }
  if (bytes > kMaxDataBytes)
    return invalid(name, ": the data is larger than the limit of ", kMaxDataBytes, " bytes");
  const Kind& kind = kTen.suits(files[0].bytes)                         ? kTen
                     : folded(join(request.options.labels)) == "coarse" ? kCoarse
                                                                        : kFine;
  for (size_t i = 0; i < files.size(); ++i) {
    if (kind.suits(files[i].bytes)) continue;
    return invalid(paths[i], ": truncated, or no file of CIFAR's: its ", files[i].bytes.size(),
                   " bytes are not records of ", kTen.record_bytes(), " or ", kFine.record_bytes(),
                   " bytes that start with labels");
  }

  const auto count = static_cast<int64_t>(bytes / kind.record_bytes());
  Tensor images(DType::kUInt8, {count, 3, kSide, kSide});
  Tensor labels(DType::kInt64, {count});
  size_t row = 0;
  for (const SharedContent& file : files) {
    for (ByteView rest = file.bytes; !rest.empty(); rest = rest.subspan(kind.record_bytes()), ++row) {
      labels.as<int64_t>()[row] = std::to_integer<int64_t>(rest[kind.label_at]);
      std::ranges::copy(rest.subspan(kind.label_bytes, kImageBytes), &images.bytes()[row * kImageBytes]);
    }
  }
  LoadedData data{.format = "cifar", .labels = "in each record", .classes = class_names(paths[0], kind)};
  // A model's own names are the user's choice.
  if (!reads_labels(request) || (request.model != nullptr && !request.model->data.classes.empty()))
    data.classes.clear();
  Examples examples{.name = name};
  examples.data.push_back({std::move(images), true});
  if (reads_labels(request)) examples.targets.push_back({std::move(labels)});
  data.dataset = RP_TRY(dataset_in_memory(std::move(examples)));
  return data;
}

}  // namespace redpoll
