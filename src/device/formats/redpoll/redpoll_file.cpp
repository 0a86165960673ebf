#include "device/formats/redpoll/redpoll_file.h"

#include <array>

#include "device/formats/crc32.h"
#include "device/formats/privacy_stamp.h"
#include "device/formats/redpoll/description.h"
#include "device/formats/sniff.h"
#include "engine/model/validate.h"

namespace redpoll {
namespace {

// The newest version. A file gets the lowest one whose readers would not misread it, so most open everywhere.
constexpr uint32_t kVersion = 3;
// A cache line and the widest vector, so that a mapped file's tensors can be used where they lie.
constexpr uint64_t kAlignment = 64;
constexpr uint64_t kMaxDescriptionBytes = uint64_t{256} << 20U;
constexpr uint64_t kLeftOut = UINT64_MAX;  // as a block's offset

struct Header {
  std::array<char, kRedpollMagic.size()> magic{};
  uint32_t checksum = 0;  // of all from `version` up to the weights
  uint32_t version = 0;
  uint64_t description_size = 0;
  uint64_t weights_size = 0;
  std::array<uint64_t, 4> reserved{};
};
static_assert(sizeof(Header) == kAlignment);

uint64_t aligned(uint64_t size) { return (size + kAlignment - 1) / kAlignment * kAlignment; }

uint64_t weights_offset(const Header& header) { return aligned(sizeof(Header) + header.description_size); }

uint32_t checksum_of_front(ByteView file, const Header& header) {
  return crc32_of(file.first(weights_offset(header)).subspan(offsetof(Header, version)));
}

template <class T>
ByteView bytes_in(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

Result<Header> read_header(ByteView bytes) {
  const Header header = RP_TRY(ByteReader(bytes).read<Header>("the header"));
  if (!as_text(bytes).starts_with(kRedpollMagic)) return invalid("not a .redpoll file");
  if (header.version == 0) return invalid("damaged: the header has version 0");
  if (header.version > kVersion) {
    return unsupported("the file has format version ", header.version, ", but this release reads only up to ",
                       kVersion, "; upgrade Redpoll");
  }
  if (header.description_size > kMaxDescriptionBytes) {
    return invalid("damaged: the description has ", header.description_size, " bytes; the limit is ",
                   kMaxDescriptionBytes);
  }
  return header;
}

// Blocks come in order and never overlap, so the tensors together are no larger than the file.
// If the file has an owner, a block of the base is not copied.
Result<Tensor> read_block(ByteReader& weights, const WeightBlock& block, bool in_base,
                          const SharedBytes& file, uint64_t& zero_bytes_left) {
  const uint64_t size = static_cast<uint64_t>(element_count(block.shape)) * size_of(block.dtype);
  if (block.offset == kLeftOut) {
    if (size > zero_bytes_left) return invalid("the file leaves out its ", size, " bytes");
    zero_bytes_left -= size;
    return Tensor(block.dtype, block.shape);
  }
  if (block.offset % kAlignment != 0) return invalid("damaged: its offset ", block.offset, " is unaligned");
  if (block.offset < weights.position())
    return invalid("damaged: its offset ", block.offset, " is inside an earlier tensor");
  RP_TRY(weights.take(block.offset - weights.position(), "the gap before it"));
  const ByteView elements = RP_TRY(weights.take(size, "it"));
  if (RP_TRY(weights.read<uint32_t>("its checksum")) != crc32_of(elements)) {
    return invalid("damaged: its bytes do not match their checksum");
  }
  if (in_base && file.owner != nullptr)
    return Tensor::sharing(block.dtype, block.shape, {elements, file.owner, file.is_mapped});
  if (!in_base) return Tensor::from_bytes(block.dtype, block.shape, elements);
  return Tensor::make_shared(block.dtype, block.shape,
                             [&](std::byte* to) { std::ranges::copy(elements, to); });
}

Result<Model> read_file_of(const SharedBytes& file, uint64_t max_zero_bytes) {
  const ByteView bytes = file.view;
  const Header header = RP_TRY(read_header(bytes));
  RP_TRY(slice_bytes(bytes, 0, weights_offset(header), "the description"));
  if (header.checksum != checksum_of_front(bytes, header)) {
    return invalid("damaged: the header and description do not match their checksum");
  }
  ByteReader weights(
      RP_TRY(slice_bytes(bytes, weights_offset(header), header.weights_size, "the weights section")));
  if (const uint64_t end = weights_offset(header) + header.weights_size; end != bytes.size()) {
    return invalid("damaged: the model ends at byte ", end, ", but the file has ", bytes.size(), " bytes");
  }

  Description description =
      RP_TRY(decode_description(bytes.subspan(sizeof(Header), header.description_size)));
  Model& model = description.model;
  for (size_t i = 0; i < model.state.size(); ++i) {
    StateTensor& state = model.state[i];
    const WeightBlock& block = description.blocks[i];
    RP_TRY(checked_element_count(block.shape).within("tensor ", quote(state.name)));
    const bool in_base = state.would_be_in_base(block.dtype, block.shape);
    state.value = RP_TRY(
        read_block(weights, block, in_base, file, max_zero_bytes).within("tensor ", quote(state.name)));
  }
  RP_TRY(validate(model));
  return std::move(model);
}

}  // namespace

Bytes write_redpoll(const Model& model) {
  if (!has_stale_stamp(model)) return write_redpoll_without(model, {});
  Model unstamped = model;
  stamp_privacy(unstamped, {});
  return write_redpoll_without(unstamped, {});
}

Bytes write_redpoll_without(const Model& model, std::span<const size_t> left_out) {
  Header header{.version = has_reduced_weights(model) ? 3U : needs_whole_description(model.data) ? 2U : 1U};
  std::ranges::copy(kRedpollMagic, header.magic.begin());
  std::vector<uint64_t> offsets(model.state.size());
  for (const size_t index : left_out) offsets[index] = kLeftOut;
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i] == kLeftOut) continue;
    offsets[i] = aligned(header.weights_size);
    header.weights_size = offsets[i] + model.state[i].value.bytes().size() + sizeof(uint32_t);
  }
  const Bytes description = encode_description(model, offsets);
  header.description_size = description.size();

  Bytes file(weights_offset(header) + header.weights_size);
  const auto put = [&](uint64_t offset, ByteView part) { std::ranges::copy(part, file.data() + offset); };
  put(0, bytes_in(header));
  put(sizeof(Header), description);
  put(offsetof(Header, checksum), bytes_in(checksum_of_front(file, header)));
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i] == kLeftOut) continue;
    const ByteView elements = model.state[i].value.bytes();
    const uint64_t start = weights_offset(header) + offsets[i];
    put(start, elements);
    put(start + elements.size(), bytes_in(crc32_of(elements)));
  }
  return file;
}

Result<Model> read_redpoll(ByteView bytes) { return read_file_of({bytes}, 0); }

Result<Model> read_mapped_redpoll(const SharedBytes& file) { return read_file_of(file, 0); }

Result<Model> read_partial_redpoll(ByteView bytes, uint64_t max_zero_bytes) {
  return read_file_of({bytes}, max_zero_bytes);
}

Result<uint64_t> redpoll_weights_offset(ByteView bytes) { return weights_offset(RP_TRY(read_header(bytes))); }

}  // namespace redpoll
