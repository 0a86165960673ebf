#include "host/interop/zip/zip_file.h"

#include <zip.h>

#include <algorithm>
#include <memory>

namespace redpoll {
namespace {

constexpr uint64_t kMaxGrowth = 64;
constexpr uint64_t kFreeBytes = uint64_t{16} << 20U;
constexpr int64_t kMaxMembers = 100'000;

Result<zip_t*> open_archive(ByteView file) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source = zip_source_buffer_create(file.data(), file.size(), 0, &error);
  zip_t* archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  const std::string cause = zip_error_code_zip(&error) == ZIP_ER_NOZIP
                                ? "the list of members at its end is missing"
                                : zip_error_strerror(&error);
  zip_error_fini(&error);
  if (archive != nullptr) return archive;
  zip_source_free(source);
  return invalid("the zip file is truncated or damaged: ", cause);
}

// A stated size may be false, so the buffer grows with what has come: to eight times that, at most. The steps
// are counted back from the size, so that little is copied. Returns the bytes read, or -1.
int64_t read_member(zip_file_t* member, uint64_t size, Bytes& content) {
  constexpr uint64_t kFirstCapacity = uint64_t{1} << 20U;
  if (size > kFirstCapacity) {
    const int64_t count = read_member(member, size / 8 + 1, content);
    if (count != std::ssize(content)) return count;
  }
  const int64_t done = std::ssize(content);
  content.resize(size);
  const int64_t count = zip_fread(member, content.data() + done, size - static_cast<uint64_t>(done));
  return count < 0 ? count : done + count;
}

Result<Bytes> unpack(zip_t* archive, uint64_t index, Allowance& allowance) {
  zip_stat_t stat;
  if (zip_stat_index(archive, index, 0, &stat) != 0) return invalid("damaged: ", zip_strerror(archive));
  RP_TRY(allowance.spend(stat.size));
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(zip_fopen_index(archive, index, 0),
                                                                 zip_fclose);
  if (!member) return invalid("it cannot be unpacked: ", zip_strerror(archive));

  Bytes content;
  const auto size = static_cast<int64_t>(stat.size);
  int64_t count = read_member(member.get(), stat.size, content);
  // Reading past the end compares the checksum. PyTorch leaves that at 0 when told to save the time.
  if (std::byte extra{}; count == size && stat.crc != 0) {
    const int64_t more = zip_fread(member.get(), &extra, 1);
    count = more < 0 ? more : count + more;
  }
  if (count < 0) return invalid("damaged: ", zip_file_strerror(member.get()));
  if (count != size) return invalid("damaged: it does not have its stated size of ", size, " bytes");
  return content;
}

constexpr uint16_t kFirstDosDay = 0x21;  // 1 January 1980
constexpr size_t kMaxNameBytes = 0xFFFF;

Error write_failure(std::string_view cause) {
  return {ErrorKind::kIo, text("the zip file cannot be made: ", cause)};
}

Status add_member(zip_t* archive, const ZipMember& member) {
  if (member.name.size() > kMaxNameBytes)
    return invalid("its name is longer than the limit of ", kMaxNameBytes, " bytes");
  zip_source_t* source = zip_source_buffer(archive, member.content.data(), member.content.size(), 0);
  const int64_t index =
      source != nullptr ? zip_file_add(archive, member.name.c_str(), source, ZIP_FL_ENC_UTF_8) : -1;
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_dostime(archive, index, 0, kFirstDosDay, 0) != 0) {
    return write_failure(zip_strerror(archive));
  }
  return {};
}

Result<Bytes> content_of(zip_source_t* file) {
  zip_stat_t stat;
  if (zip_source_stat(file, &stat) == 0 && zip_source_open(file) == 0) {
    Bytes content(stat.size);
    const int64_t count = zip_source_read(file, content.data(), content.size());
    zip_source_close(file);
    if (count == std::ssize(content)) return content;
  }
  return write_failure(zip_error_strerror(zip_source_error(file)));
}

}  // namespace

Allowance allowance_for_size(uint64_t file_bytes) { return Allowance(kMaxGrowth * file_bytes + kFreeBytes); }

void ZipReader::Closer::operator()(zip* archive) const { zip_discard(archive); }

Result<ZipReader> ZipReader::open(ByteView file, Allowance& allowance) {
  ZipReader reader;
  reader.allowance_ = &allowance;
  reader.archive_.reset(RP_TRY(open_archive(file)));
  const int64_t count = zip_get_num_entries(reader.archive_.get(), 0);
  if (count > kMaxMembers) return invalid("the zip file has ", count, " members; the limit is ", kMaxMembers);

  std::vector<std::pair<std::string_view, uint64_t>> files;
  for (uint64_t index = 0; index < static_cast<uint64_t>(count); ++index) {
    const char* stored_name = zip_get_name(reader.archive_.get(), index, 0);
    const std::string_view name = stored_name != nullptr ? stored_name : "/";
    // Folders and the Finder's notes appear when someone packs an archive again.
    if (!name.ends_with('/') && !name.starts_with("__MACOSX/")) files.emplace_back(name, index);
  }
  const std::string_view first = files.empty() ? "" : files[0].first;
  const std::string_view root = first.substr(0, first.find('/') + 1);
  const bool has_root =
      std::ranges::all_of(files, [&](const auto& one) { return one.first.starts_with(root); });
  for (const auto& [name, index] : files) {
    if (!reader.members_.emplace(name.substr(has_root ? root.size() : 0), index).second) {
      return invalid("damaged: the zip file has two members named ", quote(name));
    }
  }
  return reader;
}

std::vector<std::string> ZipReader::names() const {
  std::vector<std::string> all;
  for (const auto& member : members_) all.emplace_back(member.first);
  return all;
}

Result<Bytes> ZipReader::read(std::string_view name) const {
  const auto member = members_.find(name);
  if (member == members_.end()) return invalid("the archive lacks its member ", quote(name));
  return unpack(archive_.get(), member->second, *allowance_).within("member ", quote(name));
}

Result<Bytes> write_zip(const std::vector<ZipMember>& members) {
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> file(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      file ? zip_open_from_source(file.get(), ZIP_TRUNCATE, nullptr) : nullptr, zip_discard);
  if (!archive) return write_failure("out of memory");
  zip_source_keep(file.get());  // the archive has taken over one reference

  for (const ZipMember& member : members)
    RP_TRY(add_member(archive.get(), member).within("member ", quote(member.name)));
  // Closing frees the archive, unless it fails.
  zip_t* closing = archive.release();
  if (zip_close(closing) == 0) return content_of(file.get());
  archive.reset(closing);
  return write_failure(zip_strerror(closing));
}

}  // namespace redpoll
