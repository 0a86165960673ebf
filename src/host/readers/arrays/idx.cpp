// IDX files, the format of MNIST and its relatives.
#include <algorithm>
#include <array>
#include <filesystem>
#include <vector>

#include "host/readers/formats.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

std::optional<DType> dtype_of_code(std::byte code) {
  switch (std::to_integer<int>(code)) {
    case 0x08: return DType::kUInt8;
    case 0x09: return DType::kInt8;
    case 0x0B: return DType::kInt16;
    case 0x0C: return DType::kInt32;
    case 0x0D: return DType::kFloat32;
    case 0x0E: return DType::kFloat64;
    default: return std::nullopt;
  }
}

Result<std::array<std::byte, 4>> read_word(InputFile& file) {
  std::array<std::byte, 4> word{};
  const size_t count = RP_TRY(file.read(word));
  if (count < word.size()) return invalid(file.path(), ": truncated: the file ends inside its IDX header");
  return word;
}

Result<Shape> read_shape(InputFile& file, int rank) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    int64_t size = 0;
    for (const std::byte digit : RP_TRY(read_word(file))) size = size * 256 + std::to_integer<int>(digit);
    shape.push_back(size);
  }
  RP_TRY(checked_element_count(shape).within(file.path(), ": damaged IDX header"));
  return shape;
}

void from_big_endian(Tensor& tensor) {
  const size_t width = size_of(tensor.dtype());
  const std::span<std::byte> bytes = tensor.bytes();
  if (width == 1) return;
  for (size_t at = 0; at < bytes.size(); at += width) std::ranges::reverse(bytes.subspan(at, width));
}

bool has(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

Result<Tensor> read_idx_tensor(InputFile& file) {
  const std::array<std::byte, 4> magic = RP_TRY(read_word(file));
  const std::optional<DType> dtype = dtype_of_code(magic[2]);
  const int rank = std::to_integer<int>(magic[3]);
  if (!looks_like_idx(file.head()) || !dtype || rank == 0) {
    return invalid(file.path(), ": damaged, or not an IDX file: its first four bytes name no IDX type");
  }
  const Shape shape = RP_TRY(read_shape(file, rank));
  const uint64_t needed = static_cast<uint64_t>(element_count(shape)) * size_of(*dtype);
  const auto truncated = [&](uint64_t held, std::string_view how) {
    return invalid(file.path(), ": truncated or damaged: the header promises ", *dtype, shape, ", which is ",
                   needed, " bytes, but the file holds ", how, held);
  };
  if (needed > file.size_bound()) return truncated(file.size_bound(), "at most ");

  Tensor tensor(*dtype, shape);
  const size_t held = RP_TRY(file.read(tensor.bytes()));
  if (held < needed) return truncated(held, "");
  // Reading to the end also makes zlib compare its checksum.
  std::array<std::byte, 1> extra{};
  if (RP_TRY(file.read(extra)) > 0) {
    return invalid(file.path(), ": damaged: there is more data than the ", *dtype, shape, " of its header");
  }
  from_big_endian(tensor);
  return tensor;
}

// The file beside this one whose name has "labels" for "images", gzipped or not.
std::optional<std::string> find_labels_file(const std::string& images_path) {
  std::string name = fs::path(images_path).filename().string();
  if (!has(name, "images")) return std::nullopt;
  name.replace(name.rfind("images"), std::string_view("images").size(), "labels");
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  std::string ranked = name;
  const size_t rank = ranked.rfind("idx") + 3;
  if (has(ranked, "idx") && rank < ranked.size() && ranked[rank] >= '2' && ranked[rank] <= '9') {
    ranked[rank] = '1';
  }
  for (const std::string& candidate : {ranked, ranked + ".gz", name, name + ".gz"}) {
    const fs::path path = fs::path(images_path).replace_filename(candidate);
    std::error_code ignored;
    if (fs::exists(path, ignored)) return path.string();
  }
  return std::nullopt;
}

}  // namespace

bool looks_like_idx(std::string_view head) { return head.starts_with(std::string_view("\0\0", 2)); }

Result<LoadedData> read_idx(InputFile& file, const DataRequest& request) {
  const std::string& path = file.path();
  Tensor images = RP_TRY(read_idx_tensor(file));
  if (images.shape()[0] == 0) return invalid(path, ": there are no examples");
  Examples examples{.name = is_named_data(request.source) ? request.source : path};
  examples.data.push_back({.values = std::move(images), .file = path});

  const std::optional<std::string> labels = request.reads_labels() ? find_labels_file(path) : std::nullopt;
  LoadedData data{.format = DataFormat::kIdx, .labels = labels.value_or("")};
  if (labels) {
    InputFile labels_file = RP_TRY(InputFile::open(*labels));
    const Tensor written = RP_TRY(read_idx_tensor(labels_file));
    const std::optional<Tensor> numbers = RP_TRY(number_classes(array_of(*labels, written), request, data));
    examples.targets.push_back({.values = numbers.value_or(written), .file = *labels});
  } else if (request.reads_labels() && !request.labels_optional) {
    return Error{ErrorKind::kNotFound,
                 text(path,
                      ": no labels were found: name a file such as train-images-idx3-ubyte, with "
                      "train-labels-idx1-ubyte beside it")};
  }
  data.dataset = RP_TRY(dataset_in_memory(std::move(examples)));
  return data;
}

Result<std::string> find_images_file(const std::string& folder, std::string_view part, bool any_part) {
  std::vector<std::string> names = RP_TRY(list_folder(folder)).files;
  std::erase_if(names, [](const std::string& name) {
    return !has(name, "images") || !(has(name, "idx") || has(name, "ubyte"));
  });
  // A file and its gzipped copy are one candidate, and the plain one is quicker to read.
  const auto copies = std::ranges::unique(names, [](const auto& a, const auto& b) { return a + ".gz" == b; });
  names.erase(copies.begin(), copies.end());
  if (!any_part || names.size() != 1) {
    std::erase_if(names, [&](const std::string& name) {
      return !has(name, part) && !(part == "test" && has(name, "t10k"));
    });
  }
  if (names.size() == 1) return (fs::path(folder) / names[0]).string();
  if (names.empty()) {
    return Error{ErrorKind::kNotFound, text(folder, ": the folder has no IDX file of images such as ",
                                            part == "test" ? "t10k" : "train", "-images-idx3-ubyte.gz")};
  }
  return invalid(folder, ": the folder has several files of images, such as ", quote(names[0]), " and ",
                 quote(names[1]), "; name one");
}

}  // namespace redpoll
