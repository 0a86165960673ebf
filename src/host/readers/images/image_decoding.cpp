#include "host/readers/images/image_decoding.h"

#include <libexif/exif-data.h>
#include <libexif/exif-loader.h>
#include <spng.h>
#include <turbojpeg.h>

#include <algorithm>
#include <climits>
#include <memory>

namespace redpoll {
namespace {

const unsigned char* start_of(ByteView bytes) { return reinterpret_cast<const unsigned char*>(bytes.data()); }

unsigned length_for_exif(ByteView bytes) {
  return static_cast<unsigned>(std::min<size_t>(bytes.size(), UINT_MAX));
}

bool is_png(std::string_view head) { return head.starts_with("\x89PNG"); }
bool is_jpeg(std::string_view head) { return head.starts_with("\xFF\xD8\xFF"); }

// Rotates and mirrors the image as the EXIF block's "Orientation" says: 1 to 8 name the sides on which the
// first row and column belong.
Image with_orientation(Image image, ByteView exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> tags(exif_data_new(), exif_data_unref);
  exif_data_load_data(tags.get(), start_of(exif), length_for_exif(exif));
  const ExifEntry* entry = exif_content_get_entry(tags->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) return image;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(tags.get()));
  if (orientation < 2 || orientation > 8) return image;

  const bool is_transposed = orientation >= 5;
  const bool mirrors_rows = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirrors_columns = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const Bytes stored = image.pixels;
  const int64_t height = image.height;
  const int64_t width = image.width;
  const int64_t pixel_bytes = image.channels * image.bits / 8;
  if (is_transposed) std::swap(image.height, image.width);
  for (int64_t row = 0; row < height && !stored.empty(); ++row) {
    const int64_t y = mirrors_columns ? height - 1 - row : row;
    for (int64_t column = 0; column < width; ++column) {
      const int64_t x = mirrors_rows ? width - 1 - column : column;
      std::copy_n(stored.data() + (row * width + column) * pixel_bytes, pixel_bytes,
                  image.pixels.data() + (is_transposed ? x * height + y : y * width + x) * pixel_bytes);
    }
  }
  return image;
}

Result<Image> decode_png(ByteView file, bool with_pixels) {
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> decoder(spng_ctx_new(0), spng_ctx_free);
  const auto damaged = [](int code) { return invalid("damaged PNG: ", spng_strerror(code)); };
  constexpr size_t kMaxChunkBytes = 64 << 20;  // of text and profiles, which may be compressed
  spng_set_chunk_limits(decoder.get(), kMaxChunkBytes, kMaxChunkBytes);
  spng_ihdr header{};
  if (const int code = spng_set_png_buffer(decoder.get(), file.data(), file.size())) return damaged(code);
  if (const int code = spng_get_ihdr(decoder.get(), &header)) return damaged(code);
  RP_TRY(check_picture_size(header.height, header.width));
  Image image{.height = header.height, .width = header.width};
  image.is_grey =
      header.color_type == SPNG_COLOR_TYPE_GRAYSCALE || header.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA;
  if (header.bit_depth == 16) {
    image.bits = 16;
    image.channels = (image.is_grey ? 1 : 3) + (header.color_type >= SPNG_COLOR_TYPE_GRAYSCALE_ALPHA ? 1 : 0);
  }
  if (with_pixels) {
    image.pixels.resize(static_cast<size_t>(image.height * image.width * image.channels * image.bits / 8));
    if (const int code = spng_decode_image(decoder.get(), image.pixels.data(), image.pixels.size(),
                                           image.bits == 16 ? SPNG_FMT_PNG : SPNG_FMT_RGB8, 0))
      return damaged(code);
  }
  spng_exif exif{};
  if (spng_get_exif(decoder.get(), &exif) != 0) return image;
  // libexif wants the block as a JPEG file has it.
  const std::string block = std::string("Exif\0\0", 6).append(exif.data, exif.length);
  return with_orientation(std::move(image), bytes_of(block));
}

// JPEG files store CMYK inverted.
void cmyk_to_rgb(Bytes& pixels) {
  const size_t count = pixels.size() / 4;
  for (size_t i = 0; i < count; ++i) {
    const int key = std::to_integer<int>(pixels[4 * i + 3]);
    for (size_t channel = 0; channel < 3; ++channel)
      pixels[3 * i + channel] =
          static_cast<std::byte>((std::to_integer<int>(pixels[4 * i + channel]) * key + 127) / 255);
  }
  pixels.resize(3 * count);
}

// TurboJPEG calls every failure a warning once it has given one, so only the message tells them apart. Stray
// bytes and the like are common in sound photographs; an early end is not.
bool is_harmless_in_jpeg(std::string_view message) {
  constexpr std::string_view kWarnings[] = {"Corrupt JPEG data", "Warning:", "Unknown Adobe color",
                                            "Inconsistent progression", "Invalid SOS parameters"};
  return message.find("premature end") == std::string_view::npos &&
         std::ranges::any_of(kWarnings, [&](std::string_view start) { return message.starts_with(start); });
}

// Only the first warning is reported, which would hide that of an early end. So the start of a second image
// follows the file, and is an error for a decoder that gets so far.
Bytes with_jpeg_guard(ByteView file) {
  Bytes guarded(file.size() + 2);
  std::ranges::copy(file.first(2), std::ranges::copy(file, guarded.begin()).out);
  return guarded;
}

// Empty if it has none. Unlike `exif_data_load_data`, the loader finds a block that follows a comment.
Bytes exif_in_jpeg(Bytes file) {
  const std::unique_ptr<ExifLoader, void (*)(ExifLoader*)> loader(exif_loader_new(), exif_loader_unref);
  exif_loader_write(loader.get(), reinterpret_cast<unsigned char*>(file.data()), length_for_exif(file));
  const unsigned char* block = nullptr;
  unsigned length = 0;
  exif_loader_get_buf(loader.get(), &block, &length);
  const ByteView bytes = std::as_bytes(std::span(block, length));
  return {bytes.begin(), bytes.end()};
}

Result<Image> decode_jpeg(ByteView file, bool with_pixels) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int outcome) -> Status {
    if (outcome == 0) return {};
    const std::string_view message = tjGetErrorStr2(decoder.get());
    if (tjGetErrorCode(decoder.get()) == TJERR_WARNING && is_harmless_in_jpeg(message)) return {};
    return invalid("damaged JPEG: ",
                   message.ends_with("two SOI markers") ? "Premature end of JPEG file" : message);
  };
  int width = 0;
  int height = 0;
  int sampling = 0;
  int colours = 0;
  RP_TRY(check(
      tjDecompressHeader3(decoder.get(), start_of(file), file.size(), &width, &height, &sampling, &colours)));
  RP_TRY(check_picture_size(height, width));
  Image image{.height = height, .width = width, .is_grey = colours == TJCS_GRAY};
  const Bytes exif = exif_in_jpeg({file.begin(), file.end()});
  if (!with_pixels) return with_orientation(image, exif);
  const bool is_cmyk = colours == TJCS_CMYK || colours == TJCS_YCCK;
  image.pixels.resize(static_cast<size_t>((is_cmyk ? 4 : 3) * image.height * image.width));
  const Bytes guarded = with_jpeg_guard(file);
  RP_TRY(check(tjDecompress2(decoder.get(), start_of(guarded), guarded.size(),
                             reinterpret_cast<unsigned char*>(image.pixels.data()), width, 0, height,
                             is_cmyk ? TJPF_CMYK : TJPF_RGB, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS)));
  if (is_cmyk) cmyk_to_rgb(image.pixels);
  return with_orientation(std::move(image), exif);
}

}  // namespace

bool looks_like_image(std::string_view head) { return is_png(head) || is_jpeg(head); }

Result<Image> decode_image(ByteView file, bool with_pixels) {
  if (is_png(as_text(file))) return decode_png(file, with_pixels);
  if (is_jpeg(as_text(file))) return decode_jpeg(file, with_pixels);
  return invalid(file.empty() ? "the file is empty" : "it is neither a PNG nor a JPEG image");
}

}  // namespace redpoll
