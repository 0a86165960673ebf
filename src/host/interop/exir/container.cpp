// The zip file around an archive's parts.
#include <array>
#include <charconv>

#include "base/files.h"
#include "base/utf8.h"
#include "device/formats/sniff.h"
#include "host/interop/exir/exir.h"
#include "host/interop/exir/parts.h"
#include "host/interop/pte/files.h"
#include "host/interop/zip/zip_file.h"

namespace redpoll::exir {
namespace {

struct Member {
  std::string_view name;
  std::string_view deprecated_name;
  Bytes Parts::*part;
};

constexpr auto kMembers = std::to_array<Member>({
    {"serialized_exported_program.json", "", &Parts::exported_program},
    {"serialized_state_dict.pt", "serialized_state_dict.json", &Parts::state_dict},
    {"serialized_constants.pt", "serialized_constants.json", &Parts::constants},
    {"serialized_example_inputs.pt", "", &Parts::example_inputs},
});
constexpr std::string_view kVersionMember = "version";
constexpr std::string_view kExtraFolder = "extra_files/";

bool has_member(const ZipReader& zip, const Member& member) {
  return zip.has(member.name) || (!member.deprecated_name.empty() && zip.has(member.deprecated_name));
}

bool is_known(std::string_view name) {
  return name == kVersionMember || std::ranges::any_of(kMembers, [&](const Member& member) {
           return name == member.name || name == member.deprecated_name;
         });
}

Status check_version_member(std::string_view version) {
  version = version.substr(0, version.find_last_not_of(" \r\n") + 1);
  int64_t major = 0;
  if (std::from_chars(version.data(), version.data() + version.size(), major).ec != std::errc())
    return invalid("damaged: the archive's schema version ", quote(version), " is no number");
  if (major == kSchemaMajor || version == "0.0") return {};
  return version_refusal(quote(version), major);
}

Status check_extra_file(const std::string& name, const std::string& content) {
  RP_TRY(check_utf8(name, "an extra file's name"));
  if (name.empty() || name.find('\0') != std::string::npos)
    return invalid("an extra file cannot be named ", quote(name));
  if (name.ends_with('/')) return invalid("an extra file cannot be named ", quote(name), ", as a folder is");
  return check_utf8(content, "its content").within("extra file ", quote(name));
}

// ExecuTorch takes 0.0 in the JSON, but not here.
std::string version_of(const Archive& archive) {
  const Tree& version = *archive.program->find_non_null("schema_version");
  const bool is_set = version.integer("major").value() != 0;
  return text(kSchemaMajor, ".", is_set ? version.integer("minor").value() : kSchemaMinor);
}

}  // namespace

bool is_archive(ByteView file) {
  Allowance allowance = allowance_for_archive(file);
  const Result<ZipReader> zip = ZipReader::open(file, allowance);
  if (!zip.ok() || (!has_member(*zip, kMembers[0]) && !has_member(*zip, kMembers[1]))) return false;
  const Result<Bytes> program = zip->read(kMembers[0].name);
  return !program.ok() || as_text(*program).find(R"("torch_version")") == std::string_view::npos;
}

Result<Archive> read(ByteView file, const OpsetVersions& expected) {
  if (!is_zip(file))
    return invalid(file.empty() ? "the file is empty" : "not an EXIR archive, which is a zip");
  const Allowance whole = allowance_for_archive(file);
  Allowance allowance = whole;
  const ZipReader zip = RP_TRY(ZipReader::open(file, allowance));
  if (zip.has("archive_format"))
    return invalid("this is a .pt2 file and not an EXIR archive; load it as a model, or convert it");
  RP_TRY(check_version_member(as_text(RP_TRY(zip.read(kVersionMember)))));

  Parts parts;
  std::vector<std::string> warnings;
  for (const Member& member : kMembers) {
    const bool is_deprecated = !zip.has(member.name) && has_member(zip, member);
    if (is_deprecated) {
      warnings.push_back(text("the member name ", quote(member.deprecated_name),
                              " is deprecated; saving writes ", quote(member.name)));
    }
    parts.*member.part = RP_TRY(zip.read(is_deprecated ? member.deprecated_name : member.name));
  }
  Archive archive = RP_TRY(open_parts(std::move(parts), expected, whole));
  archive.warnings.insert(archive.warnings.end(), warnings.begin(), warnings.end());

  std::vector<std::string> strays;
  for (const std::string& name : zip.names()) {
    if (name.starts_with(kExtraFolder)) {
      const auto added =
          archive.extra_files.emplace(name.substr(kExtraFolder.size()), as_text(RP_TRY(zip.read(name))));
      RP_TRY(check_extra_file(added.first->first, added.first->second));
    } else if (!is_known(name)) {
      strays.push_back(name);
    }
  }
  if (!strays.empty()) {
    archive.warnings.push_back(
        text("members that are no part of an archive are left out: ", quote(join(strays))));
  }
  return archive;
}

Result<Archive> load(const std::string& path, const OpsetVersions& expected) {
  return read(RP_TRY(read_file(path, kMaxFileBytes)), expected).within(path);
}

Result<Bytes> write(const Archive& archive, const OpsetVersions& opsets) {
  const Bytes program = program_with_opsets(archive, opsets);
  const std::string version = version_of(archive);
  std::vector<ZipMember> members;
  members.reserve(kMembers.size() + 1 + archive.extra_files.size());
  for (const Member& member : kMembers)
    members.push_back({std::string(member.name), archive.parts.*member.part});
  members[0].content = program;
  members.push_back({std::string(kVersionMember), bytes_of(version)});
  for (const auto& [name, content] : archive.extra_files) {
    RP_TRY(check_extra_file(name, content));
    members.push_back({text(kExtraFolder, name), bytes_of(content)});
  }
  return write_zip(members);
}

Status save(const Archive& archive, const std::string& path, const OpsetVersions& opsets) {
  return write_file(path, RP_TRY(write(archive, opsets).within(path)));
}

}  // namespace redpoll::exir
