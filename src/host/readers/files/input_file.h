// A data file's bytes: read from start to end and unpacked if it is gzipped, or mapped into memory.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/bytes.h"
#include "base/result.h"

struct gzFile_s;

namespace redpoll {

/// No data that is read into memory may be more than this once it is unpacked.
constexpr uint64_t kMaxDataBytes = uint64_t{1} << 31;

inline Error data_too_large() {
  return invalid("the data is larger than the limit of ", kMaxDataBytes, " bytes");
}

/// Errors start with the path.
class InputFile {
 public:
  static Result<InputFile> open(const std::string& path);

  const std::string& path() const { return path_; }
  /// The first few bytes, which `read` still gives.
  std::string_view head() const { return head_; }
  /// No more than this can be read.
  uint64_t size_bound() const { return size_bound_; }

  /// Fills `out` unless the file ends first, and returns how much it filled.
  Result<size_t> read(std::span<std::byte> out);
  Result<std::string> read_rest();

 private:
  struct Closer {
    void operator()(gzFile_s* file) const;
  };

  std::string path_;
  std::unique_ptr<gzFile_s, Closer> file_;
  std::string head_;
  size_t head_given_ = 0;
  uint64_t size_bound_ = kMaxDataBytes;
  bool is_too_large_ = false;
};

/// A gzipped file, or one that cannot be mapped such as a pipe, is read into memory instead. A mapped file
/// must not be cut short while it is in use. Errors start with the path.
Result<SharedBytes> map_data(const std::string& path);
/// For a file that is open and still unread, since a pipe cannot be opened again.
Result<SharedBytes> map_data(InputFile& file);

}  // namespace redpoll
