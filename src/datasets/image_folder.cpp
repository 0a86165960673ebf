#include "datasets/image_folder.h"

#include <algorithm>
#include <set>

#include "base/files.h"
#include "datasets/image.h"
#include "datasets/input_file.h"
#include "datasets/names.h"

namespace redpoll {
namespace {

constexpr uint64_t kMaxImageBytes = 256 << 20;
constexpr int64_t kPreviewSide = 32;  // where sizes are mixed and there is no model to say

struct Entry {
  std::string path;
  std::string device;
  std::string name_of_class;
};

struct Survey {
  std::vector<Entry> entries;
  std::vector<std::string> unread;  // images in other formats
};

bool has_any_extension(const std::string& name, std::initializer_list<const char*> extensions) {
  return std::ranges::any_of(extensions, [&](const char* one) { return lowered(name).ends_with(one); });
}

Status walk(const Listing& folder, std::vector<std::string> above, Survey& survey) {
  for (const std::string& name : folder.files) {
    if (has_any_extension(name, {".gif", ".bmp", ".webp", ".tif", ".tiff", ".heic", ".avif", ".ppm", ".pgm"}))
      survey.unread.push_back(folder.path_of(name));
    if (above.empty() || !has_any_extension(name, {".png", ".jpg", ".jpeg", ".jpe", ".jfif"})) continue;
    if (above.size() > 2)
      return invalid(folder.path_of(name), ": it lies too deep; images belong in CLASS/ or in DEVICE/CLASS/");
    Entry entry{folder.path_of(name), above.size() == 2 ? above[0] : "", above.back()};
    if (!survey.entries.empty() && survey.entries[0].device.empty() != entry.device.empty()) {
      return invalid(entry.path, " and ", survey.entries[0].path,
                     " lie at different depths; all images belong in CLASS/, or all in DEVICE/CLASS/");
    }
    survey.entries.push_back(std::move(entry));
  }
  if (above.size() > 2) return {};
  above.emplace_back();
  for (const std::string& name : folder.folders) {
    above.back() = name;
    RP_TRY(walk(RP_TRY(list_folder(folder.path_of(name))), above, survey));
  }
  return {};
}

Result<Image> read_image(const std::string& path, bool with_pixels) {
  return decode_image(RP_TRY(read_file(path, kMaxImageBytes)), with_pixels).within(path);
}

// Channels, height and width as the job and the model's input have them; 0 for what they leave open.
Shape wanted_shape(const DataRequest& request) {
  Shape shape(3, 0);
  if (request.model != nullptr && !data_inputs(*request.model).empty()) {
    const std::vector<Size>& sizes = data_inputs(*request.model)[0].input->spec.shape;
    if (sizes.size() == 3) shape[0] = 1;
    for (size_t back = 1; (sizes.size() == 3 || sizes.size() == 4) && back < sizes.size(); ++back) {
      const Size& size = sizes[sizes.size() - back];
      shape[3 - back] = size.is_fixed() ? size.constant : 0;
    }
  }
  if (const auto given = given_image_size(request.options)) std::tie(shape[1], shape[2]) = *given;
  return shape;
}

Result<Shape> choose_shape(const Survey& survey, const DataRequest& request, LoadedData& data) {
  Shape shape = wanted_shape(request);
  if (shape[0] != 0 && shape[0] != 1 && shape[0] != 3)
    return invalid("images have 1 or 3 channels, first in their shape, but the model takes ", shape[0]);
  if (element_count(shape) > 0) return shape;
  std::set<std::pair<int64_t, int64_t>> sizes;
  bool all_grey = true;
  for (const Entry& entry : survey.entries) {
    const Image image = RP_TRY(read_image(entry.path, false));
    sizes.emplace(image.height, image.width);
    all_grey = all_grey && image.is_grey;
  }
  const auto [height, width] = *sizes.begin();
  if (shape[1] * shape[2] == 0) {
    if (sizes.size() > 1 && request.model != nullptr)
      return invalid("the images have ", sizes.size(),
                     " sizes, and the model's input names none; set data.image_size");
    const auto bytes = static_cast<uint64_t>(3 * height * width) * survey.entries.size();
    const bool is_preview = request.model == nullptr && (sizes.size() > 1 || bytes > kMaxDataBytes / 4);
    shape[1] = is_preview ? kPreviewSide : height;
    shape[2] = is_preview ? kPreviewSide : width;
    if (is_preview) {
      data.facts.emplace_back(
          "sizes", text(sizes.size(), " different, from ", height, "x", width, " to ", sizes.rbegin()->first,
                        "x", sizes.rbegin()->second, "; a job scales them to its model's input"));
    }
  }
  if (shape[0] > 0) return shape;
  // A flat input has room for the colours, or for one brightness.
  const std::vector<BatchInput> inputs =
      request.model != nullptr ? data_inputs(*request.model) : std::vector<BatchInput>();
  const bool is_flat = !inputs.empty() && inputs[0].input->spec.shape.size() == 2;
  const bool is_grey = is_flat ? inputs[0].input->spec.shape[1].constant == shape[1] * shape[2] : all_grey;
  shape[0] = is_grey ? 1 : 3;
  return shape;
}

}  // namespace

Result<LoadedData> read_image_folder(const Listing& root, const DataRequest& request) {
  Survey survey;
  RP_TRY(walk(root, {}, survey));
  const std::string unread =
      survey.unread.empty()
          ? ""
          : text(survey.unread.size(), " images are neither PNG nor JPEG, such as ", survey.unread[0]);
  if (survey.entries.empty())
    return invalid(root.path, ": its folders hold no PNG or JPEG image", unread.empty() ? "" : "; ", unread);
  LoadedData data{.format = "images", .labels = "the names of the folders"};
  if (!unread.empty()) data.warnings.push_back(text(unread, "; they were left out"));
  const Shape shape = RP_TRY(choose_shape(survey, request, data).within(root.path));
  const int64_t count = std::ssize(survey.entries);
  if (element_count(shape) > kMaxElements / count) {
    return invalid(root.path, ": ", count, " images of shape ", shape, " are more than the limit of ",
                   kMaxDataBytes, " bytes; save them as an .npy file, which is not read into memory");
  }

  Tensor images(DType::kUInt8, {count, shape[0], shape[1], shape[2]});
  Tensor labels(DType::kInt64, {count});
  ClassNames classes(request);
  Names devices;
  std::vector<int32_t> owners;
  for (int64_t row = 0; const Entry& entry : survey.entries) {
    labels.as<int64_t>()[static_cast<size_t>(row)] =
        RP_TRY(classes.label_of(entry.name_of_class).within(request.is_private ? root.path : entry.path));
    write_planes(RP_TRY(read_image(entry.path, true)), shape[0], shape[1], shape[2],
                 images.as<uint8_t>().data() + row++ * element_count(shape));
    if (!entry.device.empty()) owners.push_back(*devices.number_of(entry.device));
  }
  data.classes = classes.finish(labels.as<int64_t>());
  data.owners = owners_from(std::move(devices), std::move(owners));
  Examples examples{.name = root.path};
  examples.data.push_back({std::move(images), true});
  examples.targets.push_back({std::move(labels)});
  data.dataset = RP_TRY(dataset_in_memory(std::move(examples)));
  return data;
}

}  // namespace redpoll
