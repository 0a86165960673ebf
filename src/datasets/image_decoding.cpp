#include <spng.h>
#include <turbojpeg.h>

#include <algorithm>
#include <memory>

#include "datasets/image.h"

namespace redpoll {
namespace {

bool is_png(std::string_view head) { return head.starts_with("\x89PNG"); }
bool is_jpeg(std::string_view head) { return head.starts_with("\xFF\xD8\xFF"); }

Status check_size(const Image& image) {
  if (image.height > 0 && image.width > 0 && image.height <= kMaxImagePixels / image.width) return {};
  return invalid("it has ", image.width, " by ", image.height, " pixels; the limit is ", kMaxImagePixels,
                 " in all");
}

Result<Image> decode_png(ByteView file, bool with_pixels) {
  const std::unique_ptr<spng_ctx, void (*)(spng_ctx*)> decoder(spng_ctx_new(0), spng_ctx_free);
  const auto damaged = [](int code) { return invalid("damaged PNG: ", spng_strerror(code)); };
  constexpr size_t kMostForChunks = 64 << 20;  // of text and profiles, which may be compressed
  spng_set_chunk_limits(decoder.get(), kMostForChunks, kMostForChunks);
  spng_ihdr header{};
  if (const int code = spng_set_png_buffer(decoder.get(), file.data(), file.size())) return damaged(code);
  if (const int code = spng_get_ihdr(decoder.get(), &header)) return damaged(code);
  Image image{
      header.height, header.width,
      header.color_type == SPNG_COLOR_TYPE_GRAYSCALE || header.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA};
  RP_TRY(check_size(image));
  if (!with_pixels) return image;
  image.pixels.resize(static_cast<size_t>(3 * image.height * image.width));
  if (const int code =
          spng_decode_image(decoder.get(), image.pixels.data(), image.pixels.size(), SPNG_FMT_RGB8, 0))
    return damaged(code);
  return image;
}

// JPEG files store their inks inverted.
void inks_to_light(std::vector<uint8_t>& pixels) {
  const size_t count = pixels.size() / 4;
  for (size_t i = 0; i < count; ++i) {
    const int key = pixels[4 * i + 3];
    for (size_t channel = 0; channel < 3; ++channel)
      pixels[3 * i + channel] = static_cast<uint8_t>((pixels[4 * i + channel] * key + 127) / 255);
  }
  pixels.resize(3 * count);
}

// TurboJPEG calls every failure a warning once it has given one, so only the words tell them apart. Stray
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

Result<Image> decode_jpeg(ByteView file, bool with_pixels) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int outcome) -> Status {
    if (outcome == 0) return {};
    const std::string_view message = tjGetErrorStr2(decoder.get());
    if (tjGetErrorCode(decoder.get()) == TJERR_WARNING && is_harmless_in_jpeg(message)) return {};
    return invalid("damaged JPEG: ",
                   message.ends_with("two SOI markers") ? "Premature end of JPEG file" : message);
  };
  const auto start_of = [](ByteView bytes) { return reinterpret_cast<const unsigned char*>(bytes.data()); };
  int width = 0;
  int height = 0;
  int sampling = 0;
  int colours = 0;
  RP_TRY(check(
      tjDecompressHeader3(decoder.get(), start_of(file), file.size(), &width, &height, &sampling, &colours)));
  Image image{height, width, colours == TJCS_GRAY};
  RP_TRY(check_size(image));
  if (!with_pixels) return image;
  const bool has_inks = colours == TJCS_CMYK || colours == TJCS_YCCK;
  image.pixels.resize(static_cast<size_t>((has_inks ? 4 : 3) * image.height * image.width));
  const Bytes guarded = with_jpeg_guard(file);
  RP_TRY(
      check(tjDecompress2(decoder.get(), start_of(guarded), guarded.size(), image.pixels.data(), width, 0,
                          height, has_inks ? TJPF_CMYK : TJPF_RGB, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS)));
  if (has_inks) inks_to_light(image.pixels);
  return image;
}

}  // namespace

bool looks_like_image(std::string_view head) { return is_png(head) || is_jpeg(head); }

Result<Image> decode_image(ByteView file, bool with_pixels) {
  if (is_png(as_text(file))) return decode_png(file, with_pixels);
  if (is_jpeg(as_text(file))) return decode_jpeg(file, with_pixels);
  return invalid(file.empty() ? "the file is empty" : "it is neither a PNG nor a JPEG image");
}

}  // namespace redpoll
