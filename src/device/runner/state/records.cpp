#include "device/runner/state/records.h"

#include "device/formats/crc32.h"

namespace redpoll::sdk {
namespace {

constexpr uint32_t kVersion = 1;
constexpr size_t kEndBytes = 3 * sizeof(uint32_t);
constexpr size_t kMaxNotes = 1 << 20;

void append(Bytes& out, uint32_t number) { append_bytes(out, std::as_bytes(std::span(&number, 1))); }

// Checks a record and cuts its trailer off, which leaves the content.
Result<Tree> take_notes(Bytes& bytes) {
  if (bytes.size() < kEndBytes) return invalid("it is cut short");
  ByteReader end(ByteView(bytes).last(kEndBytes));
  const uint32_t length = end.read<uint32_t>("").value();
  const uint32_t version = end.read<uint32_t>("").value();
  if (end.read<uint32_t>("").value() != crc32_of(ByteView(bytes).first(bytes.size() - sizeof(uint32_t))))
    return invalid("its checksum is wrong");
  if (version > kVersion) return unsupported("a later release of Redpoll wrote it");
  if (length > bytes.size() - kEndBytes) return invalid("it is cut short");
  const size_t size = bytes.size() - kEndBytes - length;
  Tree notes = RP_TRY(parse_json(as_text(ByteView(bytes).subspan(size, length)), kMaxNotes));
  bytes.resize(size);
  return notes;
}

}  // namespace

Result<std::optional<Bytes>> Records::read_bytes(const std::string& key) {
  return storage_ ? storage_->read(key).within("reading the device's state") : std::optional<Bytes>();
}

Result<std::optional<Record>> Records::read(const std::string& key) {
  std::optional<Bytes> bytes = RP_TRY(read_bytes(key));
  if (!bytes) return std::nullopt;
  Result<Tree> notes = take_notes(*bytes);
  if (notes.ok()) return Record{std::move(*notes), std::move(*bytes)};
  if (notes.error().kind == ErrorKind::kUnsupported) return notes.error().within("the stored ", quote(key));
  warn_(notes.error().within("the stored ", quote(key), " is damaged, and is dropped"));
  tolerate(remove(key));
  return std::nullopt;
}

Result<bool> Records::has(const std::string& key) { return RP_TRY(read_bytes(key)).has_value(); }

Result<bool> Records::is_damaged(const std::string& key) {
  std::optional<Bytes> bytes = RP_TRY(read_bytes(key));
  if (!bytes) return false;
  const Result<Tree> notes = take_notes(*bytes);
  return !notes.ok() && notes.error().kind != ErrorKind::kUnsupported;
}

Status Records::write(const std::string& key, const Tree& notes, Bytes& content) {
  if (!storage_) return {};
  const std::string json = to_json(notes);
  const size_t size = content.size();
  content.reserve(size + json.size() + kEndBytes);
  append_bytes(content, json);
  append(content, static_cast<uint32_t>(json.size()));
  append(content, kVersion);
  append(content, crc32_of(content));
  Status written = storage_->write(key, content);
  content.resize(size);
  return std::move(written).within("storing the device's state");
}

Status Records::write(const std::string& key, const Tree& notes) {
  Bytes none;
  return write(key, notes, none);
}

Status Records::remove(const std::string& key) {
  return storage_ ? storage_->remove(key).within("storing the device's state") : Status();
}

std::optional<Record> Records::find(const std::string& key) {
  Result<std::optional<Record>> record = read(key);
  if (record.ok()) return std::move(*record);
  warn_(record.error());
  return std::nullopt;
}

void Records::tolerate(const Status& status) {
  if (!status.ok()) warn_(status.error());
}

}  // namespace redpoll::sdk
