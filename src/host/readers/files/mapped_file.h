// A file's content without reading it: the system brings in the pages that are used.
#pragma once

#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "host/readers/files/input_file.h"

namespace redpoll {

/// Bytes that live for as long as any copy of `owner`.
struct SharedContent {
  std::shared_ptr<const void> owner;
  ByteView bytes;
};

/// A gzipped file, or one that cannot be mapped such as a pipe, is read into memory instead. A mapped file
/// must not be cut short while it is in use. Errors start with the path.
Result<SharedContent> map_file(const std::string& path);
/// For a file that is open and still unread, since a pipe cannot be opened again.
Result<SharedContent> map_file(InputFile& file);

}  // namespace redpoll
