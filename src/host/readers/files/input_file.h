// Reading a file from start to end, unpacking it on the way if it is gzipped.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/result.h"

struct gzFile_s;

namespace redpoll {

/// No data that is read into memory may be more than this once it is unpacked.
constexpr uint64_t kMaxDataBytes = uint64_t{1} << 31;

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

}  // namespace redpoll
