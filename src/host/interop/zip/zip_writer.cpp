#include "host/interop/zip/zip_writer.h"

#include <zip.h>

#include <memory>

namespace redpoll {
namespace {

constexpr uint16_t kFirstDosDay = 0x21;  // 1 January 1980
constexpr size_t kMaxNameBytes = 0xFFFF;

Error failure(std::string_view cause) {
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
    return failure(zip_strerror(archive));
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
  return failure(zip_error_strerror(zip_source_error(file)));
}

}  // namespace

Result<Bytes> write_zip(const std::vector<ZipMember>& members) {
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> file(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      file ? zip_open_from_source(file.get(), ZIP_TRUNCATE, nullptr) : nullptr, zip_discard);
  if (!archive) return failure("out of memory");
  zip_source_keep(file.get());  // the archive has taken over one reference

  for (const ZipMember& member : members)
    RP_TRY(add_member(archive.get(), member).within("member ", quote(member.name)));
  // Closing frees the archive, unless it fails.
  zip_t* closing = archive.release();
  if (zip_close(closing) == 0) return content_of(file.get());
  archive.reset(closing);
  return failure(zip_strerror(closing));
}

}  // namespace redpoll
