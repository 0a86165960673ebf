// Decoded pictures, turned into a model's input.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "device/data/dataset.h"
#include "engine/model/model.h"

namespace redpoll {

constexpr int64_t kMaxImagePixels = 120'000'000;

/// Borrowed pixels, row by row, with the channels of each pixel side by side.
struct Picture {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;  // 1: grey; 2: grey and alpha; 3: red, green and blue; 4: those and alpha
  int64_t bits = 8;      // of a channel: 8, or 16 in this machine's byte order
  ByteView pixels;
  int64_t row_bytes = 0;       // from the start of one row to the next; 0 if there are no gaps
  bool is_blue_first = false;  // BGR or BGRA
};

/// Refuses an empty picture, and one beyond `kMaxImagePixels`.
Status check_picture_size(int64_t height, int64_t width);

/// The size that is stored in the model, or else that of its first input, with 0 for each free axis.
ImageSize image_size_of(const Model& model);

/// The size of a column of pixels with the shape [height, width], or with 1 or 3 channels before those.
std::optional<ImageSize> image_size_of(const ColumnSpec& column);

/// Makes pictures grey or RGB and scales them to one size, as Pillow's `convert` and then its bilinear
/// `resize` do. It takes them one at a time, so they are never all in memory at their full size.
class ImageEncoder {
 public:
  /// For `count` pictures. What `size` leaves open is taken from the first, and the others must then have the
  /// same height and width. `model` may be null, and must otherwise outlive the encoder.
  ImageEncoder(const Model* model, const ImageSize& size, int64_t count)
      : model_(model), size_(size), count_(count) {}
  ImageEncoder(const Model& model, int64_t count) : ImageEncoder(&model, image_size_of(model), count) {}

  /// The error does not say which picture it is about.
  Status add(const Picture& picture);
  /// Sets `size().bits` to the fewest of 8, 10, 12, 14 and 16 that hold every value of the 16-bit pictures.
  void measure_bits();
  const ImageSize& size() const { return size_; }

  /// After all were added: their bytes, or floats if any picture had 16 bits. With `as_pixels`, the model
  /// gets white as 1.
  Column finish_column(bool as_pixels) &&;
  /// That column as a data set without targets, which is not yet transformed or scaled.
  Result<std::shared_ptr<const Dataset>> finish() &&;

 private:
  Status choose_size(const Picture& first);
  Status allocate(DType dtype);

  const Model* model_;
  ImageSize size_;
  int64_t count_;
  bool has_own_size_ = false;  // that of the first picture
  Tensor values_;
  std::vector<bool> has_16_bits_;  // of each picture so far
  uint16_t brightest_ = 0;         // the greatest value in the 16-bit pictures
};

/// All at once, for the model's image size. An error names the example.
Result<std::shared_ptr<const Dataset>> encode_images(const Model& model, std::span<const Picture> pictures);

}  // namespace redpoll
