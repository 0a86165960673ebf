#include "host/readers/images/image_folder.h"

#include <algorithm>
#include <set>

#include "base/files.h"
#include "host/readers/files/input_file.h"
#include "host/readers/images/image_decoding.h"
#include "host/readers/names.h"
#include "host/readers/parts.h"
#include "host/readers/request_rules.h"

namespace redpoll {
namespace {

constexpr uint64_t kMaxImageBytes = 256 << 20;
constexpr int64_t kPreviewSide = 32;  // where sizes are mixed and there is no model to say

struct Entry {
  std::string path;
  std::vector<std::string> above;  // the folders that may name its device and its class
};

struct Survey {
  std::vector<Entry> entries;
  std::vector<std::string> unread;  // images in other formats
  bool has_parts = false;           // inside the folders of classes or devices
};

bool has_any_extension(const std::string& name, std::initializer_list<const char*> extensions) {
  return std::ranges::any_of(extensions, [&](const char* one) { return folded(name).ends_with(one); });
}

bool is_image_name(const std::string& name) {
  return has_any_extension(name, {".png", ".jpg", ".jpeg", ".jpe", ".jfif"});
}

// Whatever lies beside such a folder, as `masks/` or `annotations/`, holds no examples.
std::optional<std::string> images_folder_in(const Listing& folder) {
  for (const std::string& name : folder.folders) {
    if (const std::string word = folded(name); word == "images" || word == "imgs")
      return folder.path_of(name);
  }
  return std::nullopt;
}

Status walk(const Listing& folder, std::vector<std::string> above, int depth, const DataRequest& request,
            Survey& survey) {
  for (const std::string& name : folder.files) {
    if (has_any_extension(name, {".gif", ".bmp", ".webp", ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm"}))
      survey.unread.push_back(folder.path_of(name));
    if (is_image_name(name)) survey.entries.push_back({folder.path_of(name), above});
  }
  if (!folder.folders.empty()) RP_TRY(check_depth(folder, depth));
  std::optional<std::string> inner = images_folder_in(folder);
  // One folder named "train" is a class, on a device that has no other.
  if (const std::vector<PartFolder> parts = RP_TRY(find_parts(folder)); parts.size() > 1) {
    inner = RP_TRY(choose_part(folder, parts, request));
    survey.has_parts = true;
  }
  if (inner) return walk(RP_TRY(list_folder(*inner)), above, depth + 1, request, survey);
  above.emplace_back();
  for (const std::string& name : folder.folders) {
    above.back() = name;
    RP_TRY(walk(RP_TRY(list_folder(folder.path_of(name))), above, depth + 1, request, survey));
  }
  return {};
}

// Leaves out images beside the folders, such as a preview.
Status keep_labelled(std::vector<Entry>& entries) {
  const auto has_no_class = [](const Entry& entry) { return entry.above.empty(); };
  if (std::ranges::all_of(entries, has_no_class))
    return invalid(entries[0].path, ": it has no label; images belong in a folder for each class");
  std::erase_if(entries, has_no_class);
  for (const Entry& entry : entries) {
    if (entry.above.size() > 2)
      return invalid(entry.path, ": it lies too deep; images belong in CLASS/ or in DEVICE/CLASS/");
    if (entry.above.size() != entries[0].above.size()) {
      return invalid(entry.path, " and ", entries[0].path,
                     " lie at different depths; all images belong in CLASS/, or all in DEVICE/CLASS/");
    }
  }
  return {};
}

Result<Image> read_image(const std::string& path, bool with_pixels) {
  return decode_image(RP_TRY(read_file(path, kMaxImageBytes)), with_pixels).within(path);
}

// With no model to say.
Result<ImageSize> size_to_show(const std::vector<Entry>& entries, LoadedData& data) {
  std::set<std::pair<int64_t, int64_t>> sizes;
  bool all_grey = true;
  for (const Entry& entry : entries) {
    const Image image = RP_TRY(read_image(entry.path, false));
    sizes.emplace(image.height, image.width);
    all_grey = all_grey && image.is_grey;
  }
  const auto [height, width] = *sizes.begin();
  const int64_t channels = all_grey ? 1 : 3;
  if (sizes.size() == 1 && static_cast<uint64_t>(3 * height * width) * entries.size() <= kMaxDataBytes / 4)
    return ImageSize{channels, height, width};
  data.facts.emplace_back(
      "sizes", text(sizes.size(), " different, from ", height, "x", width, " to ", sizes.rbegin()->first, "x",
                    sizes.rbegin()->second, "; a job scales them to its model's input"));
  return ImageSize{channels, kPreviewSide, kPreviewSide};
}

Result<Column> read_pixels(const std::vector<Entry>& entries, const DataRequest& request, LoadedData& data) {
  const Model* model = request.model;
  ImageSize size = model != nullptr ? image_size_of(*model) : RP_TRY(size_to_show(entries, data));
  if (const auto given = given_image_size(request.options)) std::tie(size.height, size.width) = *given;
  ImageEncoder encoder(model, size, std::ssize(entries));
  for (const Entry& entry : entries)
    RP_TRY(encoder.add(RP_TRY(read_image(entry.path, true)).picture()).within(entry.path));
  if (may_describe_model(request) && (model == nullptr || !model->data.image)) encoder.measure_bits();
  data.image = encoder.size();
  const std::vector<bool> pixels = settled_pixels(request);
  return std::move(encoder).finish_column(pixels.empty() || pixels[0]);
}

Result<Tensor> read_classes(const std::vector<Entry>& entries, const std::string& root,
                            const DataRequest& request, LoadedData& data) {
  Tensor labels(DType::kInt64, {std::ssize(entries)});
  ClassNames classes(request);
  for (size_t row = 0; const Entry& entry : entries) {
    labels.as<int64_t>()[row++] =
        RP_TRY(classes.label_of(entry.above.back()).within(request.is_private ? root : entry.path));
  }
  data.classes = classes.finish(labels.as<int64_t>());
  data.labels = "the names of the folders";
  return labels;
}

Result<LoadedData> read_images(std::vector<Entry> entries, const std::string& name,
                               const DataRequest& request) {
  LoadedData data{.format = "images"};
  Examples examples{.name = name};
  const bool has_folders = std::ranges::any_of(entries, [](const Entry& one) { return !one.above.empty(); });
  if (reads_labels(request) && (has_folders || !request.labels_optional)) {
    RP_TRY(keep_labelled(entries));
    examples.targets.push_back({RP_TRY(read_classes(entries, name, request, data))});
  }
  if (std::ranges::all_of(entries, [](const Entry& one) { return one.above.size() == 2; })) {
    Names devices;
    std::vector<int32_t> owners;
    for (const Entry& entry : entries) owners.push_back(*devices.number_of(entry.above[0]));
    data.owners = owners_from(std::move(devices), std::move(owners));
  }
  examples.data.push_back(RP_TRY(read_pixels(entries, request, data)));
  data.dataset = RP_TRY(dataset_in_memory(std::move(examples)));
  if (request.for_prediction) {
    for (Entry& entry : entries) data.sources.push_back(std::move(entry.path));
  }
  return data;
}

}  // namespace

bool has_image_files(const Listing& folder) { return std::ranges::any_of(folder.files, is_image_name); }

Result<bool> is_class_folder(const std::string& path) {
  Listing folder = RP_TRY(list_folder(path));
  if (const std::optional<std::string> inner = images_folder_in(folder)) folder = RP_TRY(list_folder(*inner));
  // A preview may lie beside the folders of classes.
  return std::ranges::count_if(folder.files, is_image_name) > std::ssize(folder.folders);
}

Result<LoadedData> read_image_folder(const Listing& root, const DataRequest& request) {
  Survey survey;
  RP_TRY(walk(root, {}, 0, request, survey));
  // Or else the test data might be the training data.
  if (request.names_part && !survey.has_parts)
    return Error{ErrorKind::kNotFound, text(root.path, ": it has no part ", quote(request.part))};
  const std::string unread =
      survey.unread.empty()
          ? ""
          : text(survey.unread.size(), " images are neither PNG nor JPEG, such as ", survey.unread[0]);
  if (survey.entries.empty())
    return invalid(root.path, ": its folders hold no PNG or JPEG image", unread.empty() ? "" : "; ", unread);
  LoadedData data = RP_TRY(read_images(std::move(survey.entries), root.path, request));
  if (!unread.empty()) data.warnings.push_back(text(unread, "; they were left out"));
  return data;
}

void remember_image_size(Model& model, const DataOptions& options) {
  const auto given = given_image_size(options);
  ImageSize size = image_size_of(model);
  if (!given || (size.channels != 1 && size.channels != 3)) return;
  std::tie(size.height, size.width) = *given;
  model.data.image = size;
}

Result<LoadedData> read_image_file(const std::string& path, const DataRequest& request) {
  if (reads_labels(request) && !request.labels_optional)
    return invalid(path, ": this is one image; name a folder that has a folder of images for each class");
  return read_images({{path}}, path, request);
}

}  // namespace redpoll
