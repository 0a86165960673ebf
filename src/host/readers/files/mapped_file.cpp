#include "host/readers/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <optional>

namespace redpoll {
namespace {

std::optional<SharedContent> try_to_map(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  const auto size = static_cast<size_t>(status.st_size);
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  ::close(descriptor);
  if (start == MAP_FAILED) return std::nullopt;
  return SharedContent{std::shared_ptr<void>(start, [size](void* mapped) { ::munmap(mapped, size); }),
                       {static_cast<const std::byte*>(start), size}};
}

}  // namespace

Result<SharedContent> map_file(const std::string& path) {
  InputFile file = RP_TRY(InputFile::open(path));
  return map_file(file);
}

Result<SharedContent> map_file(InputFile& file) {
  if (std::optional<SharedContent> mapped = try_to_map(file.path());
      mapped && !as_text(mapped->bytes).starts_with("\x1F\x8B"))
    return std::move(*mapped);
  const auto content = std::make_shared<const std::string>(RP_TRY(file.read_rest()));
  return SharedContent{content, bytes_of(*content)};
}

}  // namespace redpoll
