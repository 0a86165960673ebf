#include <string>

#include "device/formats/crc32.h"
#include "device/formats/sniff.h"
#include "fuzz/mutations.h"
#include "host/interop/zip/zip_file.h"

namespace redpoll::fuzz {
namespace {

struct Member {
  std::string name;
  Bytes content;
};

Result<std::vector<Member>> unpack(ByteView file) {
  Allowance allowance(uint64_t{1} << 20U);
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  std::vector<Member> members;
  for (const std::string& name : archive.names()) {
    Bytes content = RP_TRY(archive.read(name));
    members.push_back({name, std::move(content)});
  }
  return members;
}

void append(Bytes& file, ByteView part) { file.insert(file.end(), part.begin(), part.end()); }

template <class Width>
void append_all(Bytes& file, std::initializer_list<size_t> numbers) {
  for (const size_t& number : numbers)
    append(file, std::as_bytes(std::span(&number, 1)).first(sizeof(Width)));
}

// Without compression. Unlike a real writer, it takes any names, and the same one twice.
Bytes pack(const std::vector<Member>& members) {
  constexpr size_t kVersion = 20;
  Bytes file;
  Bytes directory;
  for (const auto& [name, content] : members) {
    Bytes facts;
    append_all<uint16_t>(facts, {kVersion, 0, 0, 0, 0});  // then flags, method, time and date
    append_all<uint32_t>(facts, {crc32_of(content), content.size(), content.size()});
    append_all<uint16_t>(facts, {name.size(), 0});

    append(directory, bytes_of("PK\x01\x02"));
    append_all<uint16_t>(directory, {kVersion});
    append(directory, facts);
    append_all<uint16_t>(directory, {0, 0, 0});  // comment, disk and attributes
    append_all<uint32_t>(directory, {0, file.size()});
    append(directory, bytes_of(name));
    for (const ByteView part : {bytes_of("PK\x03\x04"), ByteView(facts), bytes_of(name), ByteView(content)})
      append(file, part);
  }
  const size_t start = file.size();
  append(file, directory);
  append(file, bytes_of("PK\x05\x06"));
  append_all<uint16_t>(file, {0, 0, members.size(), members.size()});
  append_all<uint32_t>(file, {directory.size(), start});
  append_all<uint16_t>(file, {0});
  return file;
}

bool is_parsed(const Member& member) {
  return member.name.ends_with(".json") || member.name.ends_with(".pkl") || is_zip(member.content);
}

}  // namespace

void mutate_zip(Bytes& file, Mutator& mutator) {
  Result<std::vector<Member>> members = unpack(file);
  if (!members.ok() || members->empty() || mutator.one_in(16)) return mutate_flatbuffer(file, mutator);
  const auto pick = [&] { return members->begin() + static_cast<int64_t>(mutator.below(members->size())); };
  // Most members are raw elements, and the largest of the rest is the graph.
  auto member = pick();
  for (size_t tries = mutator.below(2 * members->size()); tries > 0; --tries) {
    const auto other = pick();
    if (is_parsed(*other) && (!is_parsed(*member) || other->content.size() > member->content.size()))
      member = other;
  }
  if (mutator.one_in(64)) {
    members->erase(member);
  } else if (mutator.one_in(64)) {
    member->name = pick()->name + (mutator.one_in(2) ? "" : ".json");
  } else if (is_zip(member->content)) {
    mutate_zip(member->content, mutator);
  } else {
    (member->name.ends_with(".json") ? mutate_json : mutate_bytes)(member->content, mutator);
  }
  file = pack(*members);
}

}  // namespace redpoll::fuzz
