#include "device/data/images/image.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace redpoll {
namespace {

// The pixels of the source that make one of the result.
struct Taps {
  int64_t first = 0;
  std::vector<double> weights;
};

// A triangle filter, which widens as the image shrinks so that every pixel counts.
Taps taps_for(int64_t index, int64_t from, int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double reach = std::max(scale, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * scale;
  Taps taps{std::max<int64_t>(0, std::llround(centre - reach))};
  double total = 0;
  for (int64_t at = taps.first; at < std::min<int64_t>(from, std::llround(centre + reach)); ++at)
    total += taps.weights.emplace_back(
        std::max(0.0, 1 - std::fabs(static_cast<double>(at) + 0.5 - centre) / reach));
  for (double& weight : taps.weights) weight /= total;
  return taps;
}

// Scales each row and transposes the result, so that two calls scale both axes.
template <class Level>
std::vector<Level> scaled_rows(const std::vector<Level>& plane, int64_t rows, int64_t from, int64_t to) {
  std::vector<Taps> all_taps;
  for (int64_t index = 0; index < to; ++index) all_taps.push_back(taps_for(index, from, to));
  std::vector<Level> result(static_cast<size_t>(rows * to));
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t index = 0; const Taps& taps : all_taps) {
      const Level* pixel = plane.data() + row * from + taps.first;
      double sum = std::is_integral_v<Level> ? 0.5 : 0;
      for (const double weight : taps.weights) sum += weight * *pixel++;
      result[static_cast<size_t>(index++ * rows + row)] = static_cast<Level>(sum);
    }
  }
  return result;
}

int64_t packed_row_bytes(const Picture& picture) {
  return picture.width * picture.channels * picture.bits / 8;
}

int64_t row_stride(const Picture& picture) {
  return picture.row_bytes == 0 ? packed_row_bytes(picture) : picture.row_bytes;
}

// Calls `use` with the red, green and blue of each pixel. The pixels need not be aligned.
template <class Sample, class Use>
void for_each_pixel(const Picture& picture, Use use) {
  const size_t green = picture.channels >= 3 ? 1 : 0;
  const size_t red = picture.is_blue_first ? 2 * green : 0;
  const size_t step = static_cast<size_t>(picture.channels) * sizeof(Sample);
  for (int64_t y = 0; y < picture.height; ++y) {
    const std::byte* pixel = picture.pixels.data() + y * row_stride(picture);
    for (int64_t x = 0; x < picture.width; ++x, pixel += step) {
      const auto sample = [&](size_t channel) {
        Sample value = 0;
        std::memcpy(&value, pixel + channel * sizeof(Sample), sizeof(Sample));
        return value;
      };
      use(std::array{sample(red), sample(green), sample(2 * green - red)});
    }
  }
}

// With ITU-R 601's weights, in 16 bits.
template <class Level, class Sample>
Level brightness(const std::array<Sample, 3>& colour) {
  const uint32_t sum = colour[0] * 19595U + colour[1] * 38470U + colour[2] * 7471U;
  if constexpr (std::is_integral_v<Level>) return static_cast<Level>((sum + 0x8000U) >> 16U);
  return static_cast<Level>(sum / 65536.0);
}

// `Sample` is what the picture holds, and `Level` is what it is scaled in.
template <class Sample, class Level>
void write_planes(const Picture& picture, const ImageSize& size, DType dtype, std::byte* out) {
  for (size_t channel = 0; channel < static_cast<size_t>(size.channels); ++channel) {
    std::vector<Level> plane(static_cast<size_t>(picture.height * picture.width));
    for_each_pixel<Sample>(picture, [&, next = plane.begin()](const std::array<Sample, 3>& colour) mutable {
      *next++ = size.channels == 1 ? brightness<Level>(colour) : colour[channel];
    });
    if (picture.height != size.height || picture.width != size.width) {
      plane = scaled_rows(plane, picture.height, picture.width, size.width);
      plane = scaled_rows(plane, size.width, picture.height, size.height);
    }
    convert_elements(plane.data(), dtype_of<Level>(), out, dtype, plane.size());
    out += plane.size() * size_of(dtype);
  }
}

Status check_picture(const Picture& picture) {
  RP_TRY(check_picture_size(picture.height, picture.width));
  if (picture.channels < 1 || picture.channels > 4)
    return invalid("it has ", picture.channels, " channels, but an image has from 1 to 4");
  if (picture.bits != 8 && picture.bits != 16)
    return invalid("its channels have ", picture.bits, " bits, but should have 8 or 16");
  const int64_t row = packed_row_bytes(picture);
  const int64_t stride = row_stride(picture);
  if (stride < row || stride > kMaxElements)
    return invalid("its rows cannot be ", stride, " bytes apart, as each has ", row);
  // The gap after the last row may be missing.
  const int64_t bytes = picture.height * stride;
  if (std::ssize(picture.pixels) <= bytes && std::ssize(picture.pixels) >= bytes - stride + row) return {};
  return invalid(picture.width, " by ", picture.height, " pixels with ", picture.channels, " channels are ",
                 bytes, " bytes, but it has ", picture.pixels.size());
}

std::span<const Size> sizes_of_first_input(const Model* model) {
  const std::vector<BatchInput> inputs = data_inputs_of(model);
  return inputs.empty() ? std::span<const Size>() : inputs[0].input->spec.shape;
}

}  // namespace

Status check_picture_size(int64_t height, int64_t width) {
  if (height > 0 && width > 0 && height <= kMaxImagePixels / width) return {};
  return invalid("it has ", width, " by ", height, " pixels; the limit is ", kMaxImagePixels, " in all");
}

ImageSize image_size_of(const Model& model) {
  if (model.data.image) return *model.data.image;
  const std::span<const Size> sizes = sizes_of_first_input(&model);
  if (sizes.size() != 3 && sizes.size() != 4) return {};
  const auto length = [](const Size& size) { return size.is_fixed() ? size.constant : 0; };
  return {.channels = sizes.size() == 3 ? 1 : length(sizes[1]),
          .height = length(sizes.end()[-2]),
          .width = length(sizes.back())};
}

std::optional<ImageSize> image_size_of(const ColumnSpec& column) {
  const Shape& shape = column.shape;
  if (!column.pixels || (shape.size() != 2 && shape.size() != 3)) return std::nullopt;
  const ImageSize size{shape.size() == 2 ? 1 : shape[0], shape[shape.size() - 2], shape.back()};
  const bool is_image =
      (size.channels == 1 || size.channels == 3) && check_picture_size(size.height, size.width).ok();
  return is_image ? std::optional(size) : std::nullopt;
}

Status ImageEncoder::choose_size(const Picture& first) {
  if (size_.channels != 0 && size_.channels != 1 && size_.channels != 3)
    return invalid("images have 1 or 3 channels, first in their shape, but the model takes ", size_.channels);
  has_own_size_ = size_.height == 0 || size_.width == 0;
  if (has_own_size_) {
    size_.height = first.height;
    size_.width = first.width;
  }
  if (size_.channels > 0) return {};
  // The length of a flat input shows whether it takes grey or RGB.
  const std::span<const Size> input = sizes_of_first_input(model_);
  const bool is_grey =
      input.size() == 2 ? input[1].constant == size_.height * size_.width : first.channels < 3;
  size_.channels = is_grey ? 1 : 3;
  return {};
}

Status ImageEncoder::allocate(DType dtype) {
  const Shape shape{count_, size_.channels, size_.height, size_.width};
  const Result<int64_t> elements = checked_element_count(shape);
  if (!elements.ok() || *elements > kMaxElements / static_cast<int64_t>(size_of(dtype))) {
    return invalid(count_, " images of ", dtype, ShapeView(shape).subspan(1), " are more than the limit of ",
                   kMaxElements, " bytes; save them as an .npy file, which is not read into memory");
  }
  values_ = has_16_bits_.empty() ? Tensor(dtype, shape) : Tensor(values_.view(), dtype);
  return {};
}

Status ImageEncoder::add(const Picture& picture) {
  RP_CHECK(std::ssize(has_16_bits_) < count_);
  RP_TRY(check_picture(picture));
  const bool is_first = has_16_bits_.empty();
  const bool has_16_bits = picture.bits == 16;
  if (is_first) RP_TRY(choose_size(picture));
  if (has_own_size_ && (picture.height != size_.height || picture.width != size_.width)) {
    return invalid("it has ", picture.width, " by ", picture.height, " pixels and the first image has ",
                   size_.width, " by ", size_.height,
                   ", and the model's input names no size; set data.image_size");
  }
  if (is_first || (has_16_bits && values_.dtype() == DType::kUInt8))
    RP_TRY(allocate(has_16_bits ? DType::kFloat32 : DType::kUInt8));
  std::byte* const out =
      values_.bytes().data() + has_16_bits_.size() * (values_.bytes().size() / static_cast<size_t>(count_));
  has_16_bits_.push_back(has_16_bits);
  if (has_16_bits) {
    for_each_pixel<uint16_t>(picture, [&](const std::array<uint16_t, 3>& colour) {
      brightest_ = std::max(brightest_, std::ranges::max(colour));
    });
    write_planes<uint16_t, float>(picture, size_, values_.dtype(), out);
  } else {
    write_planes<uint8_t, uint8_t>(picture, size_, values_.dtype(), out);
  }
  return {};
}

void ImageEncoder::measure_bits() {
  if (values_.dtype() == DType::kUInt8) return;
  const int64_t needed = std::bit_width(brightest_);
  size_.bits = std::max<int64_t>(8, needed + needed % 2);
}

Column ImageEncoder::finish_column(bool as_pixels) && {
  RP_CHECK(count_ > 0 && std::ssize(has_16_bits_) == count_);
  if (values_.dtype() == DType::kUInt8 || !as_pixels)
    return {.values = std::move(values_), .pixels = as_pixels};
  const size_t each = values_.as<float>().size() / has_16_bits_.size();
  for (size_t row = 0; row < has_16_bits_.size(); ++row) {
    const auto white = static_cast<float>((int64_t{1} << (has_16_bits_[row] ? size_.bits : 8)) - 1);
    for (float& value : values_.as<float>().subspan(row * each, each)) value /= white;
  }
  return {std::move(values_)};
}

Result<std::shared_ptr<const Dataset>> ImageEncoder::finish() && {
  if (count_ == 0) return invalid("there are no images");
  if (model_ != nullptr && !model_->data.features.empty())
    return invalid("the model takes rows of a table, and not images");
  const bool as_pixels = model_ == nullptr || model_->data.pixels.empty() || model_->data.pixels[0];
  Examples examples{.name = "the images"};
  examples.data.push_back(std::move(*this).finish_column(as_pixels));
  return dataset_in_memory(std::move(examples));
}

Result<std::shared_ptr<const Dataset>> encode_images(const Model& model, std::span<const Picture> pictures) {
  ImageEncoder encoder(model, std::ssize(pictures));
  for (size_t i = 0; i < pictures.size(); ++i) RP_TRY(encoder.add(pictures[i]).within("example ", i + 1));
  return std::move(encoder).finish();
}

}  // namespace redpoll
