// A zip file's members, for changing one of them.
#pragma once

#include <map>
#include <string>

#include "host/interop/zip/zip_file.h"
#include "support/expect.h"

namespace redpoll {

using Members = std::map<std::string, std::string>;

inline Members unpacked(ByteView file) {
  Allowance allowance = allowance_for_archive(file);
  const ZipReader zip = must(ZipReader::open(file, allowance));
  Members members;
  for (const std::string& name : zip.names()) members[name] = as_text(must(zip.read(name)));
  return members;
}

}  // namespace redpoll
