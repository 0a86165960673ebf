// Reading and writing zip files in memory. Nothing is unpacked to disk, so members' names are only keys.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "device/formats/allowance.h"

struct zip;

namespace redpoll {

/// What an archive of this size may unpack to: its members, archives inside it and tensors together.
Allowance allowance_for_size(uint64_t file_bytes);
inline Allowance allowance_for_archive(ByteView file) { return allowance_for_size(file.size()); }

/// Names are given without the folder that holds all members, if there is one: PyTorch names it at will.
class ZipReader {
 public:
  /// Both must outlive the reader.
  static Result<ZipReader> open(ByteView file, Allowance& allowance);

  bool has(std::string_view name) const { return members_.contains(name); }
  /// In alphabetical order.
  std::vector<std::string> names() const;
  Result<Bytes> read(std::string_view name) const;

 private:
  struct Closer {
    void operator()(zip* archive) const;
  };

  std::unique_ptr<zip, Closer> archive_;
  std::map<std::string_view, uint64_t> members_;  // libzip owns the names
  Allowance* allowance_ = nullptr;
};

struct ZipMember {
  std::string name;  // in UTF-8
  ByteView content;
};

/// Uncompressed, as PyTorch and ExecuTorch write theirs, and without the time: equal members give equal
/// bytes.
Result<Bytes> write_zip(const std::vector<ZipMember>& members);

}  // namespace redpoll
