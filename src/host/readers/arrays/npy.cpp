// NumPy's .npy and .npz files, and safetensors, as arrays by name.
#include <algorithm>
#include <charconv>
#include <map>

#include "device/formats/safetensors.h"
#include "host/interop/zip/zip_file.h"
#include "host/readers/arrays/stored_array.h"

namespace redpoll {
namespace {

constexpr std::string_view kExtension = ".npy";

// What follows a key in a header such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t start =
      header.find_first_not_of("'\": ", std::min(header.find(key), header.size()) + key.size());
  return start == std::string_view::npos ? "" : header.substr(start);
}

Status read_type(std::string_view written, StoredArray& array) {
  if (written.starts_with('['))
    return unsupported("it is an array of records; save each field as an array of its own");
  written = written.substr(0, written.find_first_of("'\""));
  if (written.starts_with("|O")) {
    return unsupported(
        "it holds Python objects, which only pickle can read; save numbers of one shape, or texts with "
        "astype(str)");
  }
  Error unknown = unsupported("its type ", quote(written), " is none that a model takes");
  if (written.size() < 3) return unknown;
  array.is_big_endian = written[0] == '>';
  const char kind = written[1];
  uint16_t width = 0;
  if (std::from_chars(&written[2], written.data() + written.size(), width).ptr !=
          written.data() + written.size() ||
      width == 0)
    return unknown;
  array.character_width = kind == 'U' ? 4 : kind == 'S' ? 1 : 0;
  array.width = width * std::max<size_t>(array.character_width, 1);
  if (array.character_width > 0) return {};
  const char* family = kind == 'f' ? "float" : kind == 'i' ? "int" : kind == 'u' ? "uint" : "";
  std::optional<DType> dtype = dtype_named(text(family, 8 * width));
  if (kind == 'b' && width == 1) dtype = DType::kBool;
  if (kind == 'u' && (width == 2 || width == 4 || width == 8)) dtype = DType::kInt64;
  if (!dtype) return unknown;
  array.dtype = *dtype;
  return {};
}

Result<Shape> read_shape(std::string_view written) {
  Error damaged = invalid("damaged: its header has no shape");
  if (!written.starts_with('(') || written.find(')') == std::string_view::npos) return damaged;
  Shape shape;
  for (written.remove_prefix(1);;) {
    written.remove_prefix(written.find_first_not_of(", L"));
    if (written.starts_with(')')) return shape;
    int64_t size = 0;
    const auto [end, failure] = std::from_chars(written.data(), written.data() + written.size(), size);
    if (failure != std::errc() || size < 0 || shape.size() == kMaxRank) return damaged;
    shape.push_back(size);
    written.remove_prefix(static_cast<size_t>(end - written.data()));
  }
}

// Leaves `reader` after the array.
Result<StoredArray> take_array(ByteReader& reader) {
  if (as_text(RP_TRY(reader.take(kNpyMagic.size(), "the start"))) != kNpyMagic)
    return invalid("it is no .npy file");
  const bool is_first_version = RP_TRY(reader.read<uint16_t>("the version")) == 1;
  const uint32_t length = is_first_version ? RP_TRY(reader.read<uint16_t>("the header"))
                                           : RP_TRY(reader.read<uint32_t>("the header"));
  const std::string_view header = as_text(RP_TRY(reader.take(length, "the header")));
  StoredArray array;
  RP_TRY(read_type(value_of(header, "descr"), array));
  array.shape = RP_TRY(read_shape(value_of(header, "shape")));
  auto bytes = static_cast<int64_t>(array.width);
  for (const int64_t size : array.shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes))
      return invalid("damaged: its shape is too large");
  }
  if (std::ranges::count(array.shape, 0) > 0) bytes = 0;
  array.data =
      RP_TRY(reader.take(static_cast<uint64_t>(bytes), text("the array of shape ", array.shape))).data();
  array.lay_out(value_of(header, "fortran_order").starts_with("True"));
  return array;
}

// Where the first members start, for as long as they are not compressed. libzip does not tell.
std::map<std::string, ByteView, std::less<>> plain_members(ByteView file) {
  constexpr size_t kHeader = 30;
  std::map<std::string, ByteView, std::less<>> members;
  while (file.size() > kHeader && as_text(file).starts_with("PK\x03\x04")) {
    const auto field = [&](size_t at) -> size_t { return *ByteReader(file.subspan(at)).read<uint16_t>(""); };
    const size_t start = kHeader + field(26) + field(28);  // the name, and extra fields
    if (field(8) != 0 || start > file.size()) break;       // the method
    ByteReader reader(file.subspan(start));
    if (!take_array(reader).ok()) break;
    members.emplace(as_text(file.subspan(kHeader, field(26))), file.subspan(start, reader.position()));
    file = file.subspan(start + reader.position());
  }
  return members;
}

Result<SharedBytes> unpack(const SharedBytes& content, const std::string& member) {
  Allowance allowance(kMaxDataBytes);
  const ZipReader zip = RP_TRY(ZipReader::open(content.view, allowance));
  const auto bytes = std::make_shared<const Bytes>(RP_TRY(zip.read(member)));
  return SharedBytes{*bytes, bytes};
}

}  // namespace

Result<StoredArray> read_npy(const SharedBytes& content, const std::string& name) {
  ByteReader reader(content.view);
  StoredArray array = RP_TRY(take_array(reader).within(name));
  array.name = name;
  array.owner = content.owner;
  return array;
}

Result<std::vector<NamedArray>> arrays_in_npz(const SharedBytes& content, const std::string& path) {
  Allowance allowance(kMaxDataBytes);
  const ZipReader zip = RP_TRY(ZipReader::open(content.view, allowance).within(path));
  const auto plain = plain_members(content.view);
  std::vector<NamedArray> arrays;
  for (const std::string& member : zip.names()) {
    if (!member.ends_with(kExtension)) continue;
    const std::string name = member.substr(0, member.size() - kExtension.size());
    const auto found = plain.find(member);
    const ByteView in_place = found == plain.end() ? ByteView() : found->second;
    arrays.push_back({name, [=, location = text(path, ": ", quote(name))]() -> Result<StoredArray> {
                        if (!in_place.empty()) return read_npy({in_place, content.owner}, location);
                        return read_npy(RP_TRY(unpack(content, member).within(location)), location);
                      }});
  }
  if (arrays.empty())
    return invalid(path, ": this zip file holds no NumPy array; unpack it, and name what is in it");
  return arrays;
}

Result<std::vector<NamedArray>> arrays_in_safetensors(const SharedBytes& content, const std::string& path) {
  std::vector<NamedArray> arrays;
  for (const SafetensorsView::Item& item : RP_TRY(view_any_safetensors(content.view).within(path)).tensors) {
    StoredArray array{.name = text(path, ": ", quote(item.name)),
                      .owner = content.owner,
                      .data = item.bytes.data(),
                      .dtype = item.dtype,
                      .width = item.width(),
                      .shape = item.shape};
    array.lay_out(false);
    arrays.push_back({item.name, [array] { return Result<StoredArray>(array); }});
  }
  return arrays;
}

}  // namespace redpoll
