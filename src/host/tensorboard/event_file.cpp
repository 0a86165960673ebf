#include "host/tensorboard/event_file.h"

#include <bit>
#include <boost/crc.hpp>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>

#include "base/bytes.h"

namespace redpoll {
namespace {

// Keys of fields: a field's number times 8, plus its wire type.
constexpr char kWallTime = 0x09;  // from here on: of an Event
constexpr char kStep = 0x10;
constexpr char kFileVersion = 0x1A;
constexpr char kSummary = 0x2A;
constexpr char kSessionLog = 0x3A;
constexpr char kStatus = 0x08;  // of a SessionLog
constexpr char kValue = 0x0A;   // of a Summary
constexpr char kTag = 0x0A;     // from here on: of a Value
constexpr char kSimpleValue = 0x15;
constexpr char kTensor = 0x42;
constexpr char kMetadata = 0x4A;
constexpr char kPluginData = 0x0A;  // of a SummaryMetadata
constexpr char kPluginName = 0x0A;  // of a PluginData
constexpr char kDtype = 0x08;       // from here on: of a TensorProto
constexpr char kStringValue = 0x42;

constexpr uint64_t kMaxEvent = 1 << 12;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

template <class Number>
std::string fixed(Number number) {
  return std::string(as_text(std::as_bytes(std::span(&number, 1))));
}

std::string checksum(std::string_view bytes) {
  // CRC-32C, masked as TensorFlow's records have it.
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return fixed<uint32_t>(std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xA282EAD8U);
}

std::string varint(uint64_t number) {
  std::string out;
  for (; number >= 0x80; number >>= 7U) out += static_cast<char>(number | 0x80U);
  return out + static_cast<char>(number);
}

std::string field(char key, std::string_view content) { return text(key, varint(content.size()), content); }

std::string event_record(std::chrono::milliseconds time, std::string_view fields) {
  const std::string event = text(kWallTime, fixed(std::chrono::duration<double>(time).count()), fields);
  const std::string length = fixed<uint64_t>(event.size());
  return text(length, checksum(length), event, checksum(event));
}

// Takes a key and the varint after it off the front.
std::optional<uint64_t> take_number(std::string_view& rest, char key) {
  if (!rest.starts_with(key)) return std::nullopt;
  uint64_t number = 0;
  for (size_t i = 1; i < rest.size() && i < 10; ++i) {
    const auto byte = static_cast<uint8_t>(rest[i]);
    number |= uint64_t{byte & 0x7FU} << (7 * (i - 1));
    if (byte >= 0x80) continue;
    rest.remove_prefix(i + 1);
    return number;
  }
  return std::nullopt;
}

void visit_event(std::string_view event, const std::function<void(int64_t, std::string_view)>& visit) {
  event.remove_prefix(std::min(event.size(), 1 + sizeof(double)));
  const std::optional<uint64_t> step = take_number(event, kStep);
  if (!step || !take_number(event, kSummary) || !take_number(event, kValue)) return;
  if (const std::optional<uint64_t> length = take_number(event, kTag))
    visit(static_cast<int64_t>(*step), event.substr(0, *length));
}

// Reads so many bytes and their checksum.
bool read_checked(std::FILE* file, size_t size, std::string& out) {
  out.resize(size + sizeof(uint32_t));
  if (std::fread(out.data(), 1, out.size(), file) != out.size()) return false;
  const bool sound = out.ends_with(checksum(std::string_view(out).substr(0, size)));
  out.resize(size);
  return sound;
}

Error cannot_write(const std::string& path, std::error_code code = {errno, std::generic_category()}) {
  return {ErrorKind::kIo, text(path, ": ", code.message())};
}

}  // namespace

std::string encode_event(std::chrono::milliseconds time, int64_t step, const std::vector<Scalar>& scalars) {
  std::string summary;
  for (const Scalar& scalar : scalars)
    summary +=
        field(kValue, text(field(kTag, scalar.tag), kSimpleValue, fixed(static_cast<float>(scalar.value))));
  return event_record(time, text(kStep, varint(static_cast<uint64_t>(step)), field(kSummary, summary)));
}

std::string encode_text(std::chrono::milliseconds time, int64_t step, std::string_view tag,
                        std::string_view content) {
  constexpr uint64_t kString = 7;
  size_t length = std::min<size_t>(content.size(), 2000);
  while (length > 0 && length < content.size() && (static_cast<uint8_t>(content[length]) & 0xC0U) == 0x80)
    --length;
  // It is read as Markdown, in which an indented line is code.
  const std::string tensor =
      text(kDtype, varint(kString), field(kStringValue, text("    ", content.substr(0, length))));
  const std::string value = text(field(kTag, tag), field(kTensor, tensor),
                                 field(kMetadata, field(kPluginData, field(kPluginName, "text"))));
  return event_record(
      time, text(kStep, varint(static_cast<uint64_t>(step)), field(kSummary, field(kValue, value))));
}

std::string encode_restart(std::chrono::milliseconds time) {
  constexpr uint64_t kStart = 1;
  return event_record(time, field(kSessionLog, text(kStatus, varint(kStart))));
}

Status recover_event_file(const std::string& path, std::chrono::milliseconds created,
                          const std::function<void(int64_t step, std::string_view tag)>& visit) {
  std::error_code failure;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), failure);
  if (failure) return cannot_write(path, failure);
  const File file(std::fopen(path.c_str(), "a+be"), std::fclose);
  if (!file) return cannot_write(path);
  std::rewind(file.get());
  uint64_t sound = 0;
  for (std::string bytes; read_checked(file.get(), sizeof(uint64_t), bytes);) {
    const uint64_t length = ByteReader(bytes_of(bytes)).read<uint64_t>("a length").value();
    if (length > kMaxEvent || !read_checked(file.get(), length, bytes)) break;
    visit_event(bytes, visit);
    sound += sizeof(uint64_t) + length + 2 * sizeof(uint32_t);
  }
  if (std::filesystem::file_size(path, failure) != sound) std::filesystem::resize_file(path, sound, failure);
  if (failure) return cannot_write(path, failure);
  if (sound > 0) return {};
  return append_events(path, event_record(created, field(kFileVersion, "brain.Event:2")));
}

Status append_events(const std::string& path, std::string_view records) {
  // Not "a", which would make a file that has been deleted again, without its beginning.
  const File file(std::fopen(path.c_str(), "r+be"), std::fclose);
  const bool written = file && std::fseek(file.get(), 0, SEEK_END) == 0 &&
                       std::fwrite(records.data(), 1, records.size(), file.get()) == records.size() &&
                       std::fflush(file.get()) == 0;
  if (!written) return cannot_write(path);
  return {};
}

}  // namespace redpoll
