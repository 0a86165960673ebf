#include "host/readers/images/image_folder.h"

#include <algorithm>
#include <set>

#include "base/files.h"
#include "device/data/tables/unicode.h"
#include "host/readers/files/input_file.h"
#include "host/readers/images/image_decoding.h"
#include "host/readers/parts.h"

namespace redpoll {
namespace {

constexpr uint64_t kMaxImageBytes = 256 << 20;
constexpr int64_t kPreviewSide = 32;  // where sizes are mixed and there is no model to say

struct ImageFile {
  std::string path;
  std::vector<std::string> above;  // the folders that may name its device and its class
};

struct FoundImages {
  std::vector<ImageFile> files;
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
    if (const std::string lower = folded(name); lower == "images" || lower == "imgs")
      return folder.path_of(name);
  }
  return std::nullopt;
}

Status walk(const Listing& folder, std::vector<std::string> above, int depth, const DataRequest& request,
            FoundImages& found) {
  for (const std::string& name : folder.files) {
    if (has_any_extension(name, {".gif", ".bmp", ".webp", ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm"}))
      found.unread.push_back(folder.path_of(name));
    if (is_image_name(name)) found.files.push_back({folder.path_of(name), above});
  }
  if (!folder.folders.empty()) RP_TRY(check_depth(folder, depth));
  std::optional<std::string> inner = images_folder_in(folder);
  // One folder named "train" is a class, on a device that has no other.
  if (const std::vector<PartFolder> parts = RP_TRY(find_parts(folder)); parts.size() > 1) {
    inner = RP_TRY(choose_part(folder, parts, request));
    found.has_parts = true;
  }
  if (inner) return walk(RP_TRY(list_folder(*inner)), above, depth + 1, request, found);
  above.emplace_back();
  for (const std::string& name : folder.folders) {
    above.back() = name;
    RP_TRY(walk(RP_TRY(list_folder(folder.path_of(name))), above, depth + 1, request, found));
  }
  return {};
}

// Leaves out images beside the folders, such as a preview.
Status keep_labelled(std::vector<ImageFile>& files) {
  const auto has_no_class = [](const ImageFile& file) { return file.above.empty(); };
  if (std::ranges::all_of(files, has_no_class))
    return invalid(files[0].path, ": it has no label; images belong in a folder for each class");
  std::erase_if(files, has_no_class);
  for (const ImageFile& file : files) {
    if (file.above.size() > 2)
      return invalid(file.path, ": it lies too deep; images belong in CLASS/ or in DEVICE/CLASS/");
    if (file.above.size() != files[0].above.size()) {
      return invalid(file.path, " and ", files[0].path,
                     " lie at different depths; all images belong in CLASS/, or all in DEVICE/CLASS/");
    }
  }
  return {};
}

Result<Image> read_image(const std::string& path, bool with_pixels) {
  return decode_image(RP_TRY(read_file(path, kMaxImageBytes)), with_pixels).within(path);
}

// The size at which `inspect` reads the images, where there is no model to give one.
Result<ImageSize> size_to_show(const std::vector<ImageFile>& files, LoadedData& data) {
  std::set<std::pair<int64_t, int64_t>> sizes;
  bool all_grey = true;
  for (const ImageFile& file : files) {
    const Image image = RP_TRY(read_image(file.path, false));
    sizes.emplace(image.height, image.width);
    all_grey = all_grey && image.is_grey;
  }
  const auto [height, width] = *sizes.begin();
  const int64_t channels = all_grey ? 1 : 3;
  if (sizes.size() == 1 && static_cast<uint64_t>(3 * height * width) * files.size() <= kMaxDataBytes / 4)
    return ImageSize{channels, height, width};
  data.facts.emplace_back(
      "sizes", text(sizes.size(), " different, from ", height, "x", width, " to ", sizes.rbegin()->first, "x",
                    sizes.rbegin()->second, "; a job scales them to its model's input"));
  return ImageSize{channels, kPreviewSide, kPreviewSide};
}

Result<Column> read_pixels(const std::vector<ImageFile>& files, const DataRequest& request,
                           LoadedData& data) {
  const Model* model = request.model;
  const ImageSize size = model != nullptr ? image_size_of(*model) : RP_TRY(size_to_show(files, data));
  return encode_pixels(size, std::ssize(files), request, data, [&](ImageEncoder& encoder) -> Status {
    for (const ImageFile& file : files)
      RP_TRY(encoder.add(RP_TRY(read_image(file.path, true)).picture()).within(file.path));
    return {};
  });
}

Result<Tensor> read_classes(const std::vector<ImageFile>& files, const std::string& root,
                            const DataRequest& request, LoadedData& data) {
  Tensor labels(DType::kInt64, {std::ssize(files)});
  Classes classes = request.classes();
  for (size_t row = 0; const ImageFile& file : files) {
    labels.as<int64_t>()[row++] =
        RP_TRY(classes.label_of(file.above.back()).within(request.is_private ? root : file.path));
  }
  data.classes = classes.finish(labels.as<int64_t>());
  data.labels = "the names of the folders";
  return labels;
}

Result<LoadedData> read_images(std::vector<ImageFile> files, const std::string& name,
                               const DataRequest& request) {
  LoadedData data{.format = DataFormat::kImages, .has_own_order = true};
  Examples examples{.name = name};
  const bool has_folders =
      std::ranges::any_of(files, [](const ImageFile& one) { return !one.above.empty(); });
  if (request.reads_labels() && (has_folders || !request.labels_optional)) {
    RP_TRY(keep_labelled(files));
    examples.targets.push_back({RP_TRY(read_classes(files, name, request, data))});
  }
  if (std::ranges::all_of(files, [](const ImageFile& one) { return one.above.size() == 2; })) {
    OwnersBuilder owners;
    for (const ImageFile& file : files) owners.add(file.above[0]);
    data.owners = std::move(owners).finish();
  }
  examples.data.push_back(RP_TRY(read_pixels(files, request, data)));
  data.dataset = RP_TRY(dataset_in_memory(std::move(examples)));
  if (request.for_prediction) {
    for (ImageFile& file : files) data.sources.push_back(std::move(file.path));
  }
  return data;
}

}  // namespace

Result<Column> encode_pixels(ImageSize size, int64_t count, const DataRequest& request, LoadedData& data,
                             const std::function<Status(ImageEncoder&)>& add_all) {
  if (const auto given = given_image_size(request.options)) std::tie(size.height, size.width) = *given;
  ImageEncoder encoder(request.model, size, count);
  RP_TRY(add_all(encoder));
  if (request.may_describe_model() && !request.known().image) encoder.measure_bits();
  data.image = encoder.size();
  const std::vector<bool> pixels = request.known_pixels();
  return std::move(encoder).finish_column(pixels.empty() || pixels[0]);
}

bool has_image_files(const Listing& folder) { return std::ranges::any_of(folder.files, is_image_name); }

Result<bool> is_class_folder(const std::string& path) {
  Listing folder = RP_TRY(list_folder(path));
  if (const std::optional<std::string> inner = images_folder_in(folder)) folder = RP_TRY(list_folder(*inner));
  // A preview may lie beside the folders of classes.
  return std::ranges::count_if(folder.files, is_image_name) > std::ssize(folder.folders);
}

Result<LoadedData> read_image_folder(const Listing& root, const DataRequest& request) {
  FoundImages found;
  RP_TRY(walk(root, {}, 0, request, found));
  // Or else the test data might be the training data.
  if (request.names_part && !found.has_parts) return request.no_such_part().within(root.path);
  const std::string unread =
      found.unread.empty()
          ? ""
          : text(found.unread.size(), " images are neither PNG nor JPEG, such as ", found.unread[0]);
  if (found.files.empty())
    return invalid(root.path, ": its folders hold no PNG or JPEG image", unread.empty() ? "" : "; ", unread);
  LoadedData data = RP_TRY(read_images(std::move(found.files), root.path, request));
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
  if (request.reads_labels() && !request.labels_optional)
    return invalid(path, ": this is one image; name a folder that has a folder of images for each class");
  return read_images({{path}}, path, request);
}

}  // namespace redpoll
