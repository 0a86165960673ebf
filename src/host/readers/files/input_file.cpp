#include "host/readers/files/input_file.h"

#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <system_error>

#include "base/files.h"

namespace redpoll {
namespace {

constexpr size_t kHeadBytes = 4096;
constexpr size_t kChunkBytes = 1 << 20;
constexpr uint64_t kBestDeflateRatio = 1032;

Error cannot_read(const std::string& path, int code) {
  return {code == ENOENT ? ErrorKind::kNotFound : ErrorKind::kIo,
          text(path, ": cannot read: ", std::generic_category().message(code))};
}

}  // namespace

void InputFile::Closer::operator()(gzFile_s* file) const { gzclose(file); }

Result<InputFile> InputFile::open(const std::string& path) {
  InputFile input;
  input.path_ = path;
  input.file_.reset(gzopen(path.c_str(), "rbe"));
  struct stat status {};
  if (!input.file_ || ::stat(path.c_str(), &status) != 0) return cannot_read(path, errno);
  gzbuffer(input.file_.get(), 1U << 17U);

  std::string head(kHeadBytes, '\0');
  head.resize(RP_TRY(input.read(std::as_writable_bytes(std::span(head)))));
  input.head_ = std::move(head);
  if (S_ISREG(status.st_mode)) {
    const auto stored = static_cast<uint64_t>(status.st_size);
    const bool plain = gzdirect(input.file_.get()) != 0;
    input.is_too_large_ = stored > kMaxDataBytes;
    input.size_bound_ = std::min(kMaxDataBytes, plain ? stored : stored * kBestDeflateRatio);
  }
  return input;
}

Result<size_t> InputFile::read(std::span<std::byte> out) {
  size_t filled = head_.copy(reinterpret_cast<char*>(out.data()), out.size(), head_given_);
  head_given_ += filled;
  while (filled < out.size()) {
    const auto wanted = static_cast<unsigned>(std::min(out.size() - filled, kChunkBytes));
    const int count = gzread(file_.get(), out.data() + filled, wanted);
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_ERRNO) return cannot_read(path_, errno);
    if (code == Z_BUF_ERROR) return invalid(path_, ": truncated: the gzip stream ends too early");
    if (code != Z_OK || count < 0) return invalid(path_, ": damaged: the gzip stream does not unpack");
    if (count == 0) break;
    filled += static_cast<size_t>(count);
  }
  return filled;
}

Result<std::string> InputFile::read_rest() {
  if (is_too_large_) return data_too_large().within(path_);
  std::string content;
  if (gzdirect(file_.get()) != 0 && size_bound_ < kMaxDataBytes) content.reserve(size_bound_ + kChunkBytes);
  while (true) {
    const size_t before = content.size();
    content.resize(before + kChunkBytes);
    const size_t count = RP_TRY(read(std::as_writable_bytes(std::span(content).subspan(before))));
    content.resize(before + count);
    if (count < kChunkBytes) return content;
    if (content.size() >= kMaxDataBytes) return data_too_large().within(path_);
  }
}

Result<SharedBytes> map_data(const std::string& path) {
  InputFile file = RP_TRY(InputFile::open(path));
  return map_data(file);
}

Result<SharedBytes> map_data(InputFile& file) {
  if (std::error_code ignored; std::filesystem::is_regular_file(file.path(), ignored)) {
    SharedBytes mapped = RP_TRY(map_file(file.path(), UINT64_MAX));
    if (!as_text(mapped.view).starts_with("\x1F\x8B")) return mapped;
  }
  const auto content = std::make_shared<const std::string>(RP_TRY(file.read_rest()));
  return SharedBytes{bytes_of(*content), content};
}

}  // namespace redpoll
