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
static_assert(sizeof(Header) == kTensorAlignment);

uint64_t weights_offset(const Header& header) {
  return aligned_offset(sizeof(Header) + header.description_size);
}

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

uint64_t bytes_of_block(const WeightBlock& block) {
  return static_cast<uint64_t>(element_count(block.shape)) * size_of(block.dtype);
}

// Blocks come in order and never overlap, so the tensors together are no larger than their file.
Status check_offset(uint64_t offset, uint64_t end_of_earlier) {
  if (offset % kTensorAlignment != 0) return invalid("damaged: its offset ", offset, " is unaligned");
  if (offset < end_of_earlier) return invalid("damaged: its offset ", offset, " is inside an earlier tensor");
  return {};
}

// If the file has an owner, a block of the base is not copied.
Result<Tensor> read_block(ByteReader& weights, const WeightBlock& block, bool in_base,
                          const SharedBytes& file, uint64_t& zero_bytes_left) {
  const uint64_t size = bytes_of_block(block);
  const uint64_t offset = block.placement.offset;
  if (offset == kLeftOut) {
    if (size > zero_bytes_left) return invalid("the file leaves out its ", size, " bytes");
    zero_bytes_left -= size;
    return Tensor(block.dtype, block.shape);
  }
  RP_TRY(check_offset(offset, weights.position()));
  RP_TRY(weights.take(offset - weights.position(), "the gap before it"));
  const SharedBytes elements{RP_TRY(weights.take(size, "it")), file.owner, file.is_mapped && in_base};
  if (RP_TRY(weights.read<uint32_t>("its checksum")) != crc32_of_pieces({elements})) {
    return invalid("damaged: its bytes do not match their checksum");
  }
  if (in_base && file.owner != nullptr) return Tensor::sharing(block.dtype, block.shape, elements);
  if (!in_base) return Tensor::from_bytes(block.dtype, block.shape, elements.view);
  return Tensor::make_shared(block.dtype, block.shape,
                             [&](std::byte* to) { std::ranges::copy(elements.view, to); });
}

// Takes a detached file's tensors from its base, in order.
class BaseReader {
 public:
  Status open(const BaseId& id, const FindBase& find_base) {
    name_ = text("its base ", id.sha256, ".base");
    if (!find_base)
      return invalid("this model is detached from ", name_,
                     "; `redpoll convert` makes a whole file of the two");
    pieces_ = RP_TRY(find_base(id));
    if (const uint64_t size = total_size(pieces_); size != static_cast<uint64_t>(id.bytes))
      return invalid(name_, " is cut or damaged: it should have ", id.bytes, " bytes, but has ", size);
    return {};
  }

  Result<Tensor> read(const WeightBlock& block) {
    const uint64_t offset = block.placement.offset;
    RP_TRY(check_offset(offset, end_));
    while (next_ < pieces_.size() && offset - start_ >= pieces_[next_].view.size())
      start_ += pieces_[next_++].view.size();
    const uint64_t size = bytes_of_block(block);
    if (next_ == pieces_.size() || size > pieces_[next_].view.size() - (offset - start_))
      return invalid("damaged: it does not lie within ", name_);
    SharedBytes elements = pieces_[next_];
    elements.view = elements.view.subspan(offset - start_, size);
    end_ = offset + size;
    if (crc32_of_pieces({elements}) != block.placement.base_crc32)
      return invalid(name_, " is damaged: the tensor's bytes do not match their checksum");
    return Tensor::sharing(block.dtype, block.shape, std::move(elements));
  }

 private:
  std::string name_ = "a base";
  Pieces pieces_;
  size_t next_ = 0;     // the piece that the latest tensor lay in
  uint64_t start_ = 0;  // of that piece
  uint64_t end_ = 0;    // of that tensor
};

Result<Model> read_file_of(const SharedBytes& file, uint64_t max_zero_bytes, const FindBase& find_base) {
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
  BaseReader base;
  if (description.base) RP_TRY(base.open(*description.base, find_base));
  const auto read_tensor = [&](const StateTensor& state, const WeightBlock& block) -> Result<Tensor> {
    RP_TRY(checked_element_count(block.shape));
    const bool in_base = state.would_be_in_base(block.dtype, block.shape);
    if (!block.placement.base_crc32) return read_block(weights, block, in_base, file, max_zero_bytes);
    return in_base ? base.read(block) : invalid("damaged: it cannot be part of a base");
  };
  Model& model = description.model;
  for (size_t i = 0; i < model.state.size(); ++i) {
    StateTensor& state = model.state[i];
    state.value = RP_TRY(read_tensor(state, description.blocks[i]).within("tensor ", quote(state.name)));
  }
  RP_TRY(validate(model));
  return std::move(model);
}

Bytes front_of(const Model& model, Header header, std::span<const Placement> placements,
               const std::optional<BaseId>& base) {
  const Bytes description = encode_description(model, placements, base);
  header.description_size = description.size();
  Bytes front(weights_offset(header));
  std::ranges::copy(bytes_in(header), front.data());
  std::ranges::copy(description, front.data() + sizeof(Header));
  std::ranges::copy(bytes_in(checksum_of_front(front, header)), front.data() + offsetof(Header, checksum));
  return front;
}

}  // namespace

Pieces redpoll_pieces(const Model& model, const Omissions& omissions) {
  const bool is_third = omissions.base || has_reduced_weights(model);
  Header header{.version = is_third ? 3U : needs_whole_description(model.data) ? 2U : 1U};
  std::ranges::copy(kRedpollMagic, header.magic.begin());
  std::vector<Placement> placements(model.state.size());
  for (const size_t index : omissions.left_out) placements[index].offset = kLeftOut;

  Pieces pieces(1);  // the front comes last, as it has the offsets
  uint64_t base_size = 0;
  for (size_t i = 0; i < placements.size(); ++i) {
    const bool is_detached = omissions.base && model.state[i].in_base();
    if (!is_detached && placements[i].offset == kLeftOut) continue;
    const SharedBytes elements = piece_of(model.state[i].value);
    const uint32_t crc32 = crc32_of_pieces({elements});
    if (is_detached) {
      placements[i] = {aligned_offset(base_size), crc32};
      base_size = placements[i].offset + elements.view.size();
      continue;
    }
    placements[i].offset = aligned_offset(header.weights_size);
    const ByteView checksum = bytes_in(crc32);
    pieces.insert(pieces.end(), {piece_of(Bytes(placements[i].offset - header.weights_size)), elements,
                                 piece_of(Bytes(checksum.begin(), checksum.end()))});
    header.weights_size = placements[i].offset + elements.view.size() + checksum.size();
  }
  RP_CHECK(!omissions.base || static_cast<uint64_t>(omissions.base->bytes) == base_size);

  // A file that leaves weights out has a stamp that is not to be judged by them.
  std::optional<Model> unstamped;
  if (omissions.left_out.empty() && has_stale_stamp(model)) stamp_privacy(unstamped.emplace(model), {});
  pieces[0] = piece_of(front_of(unstamped ? *unstamped : model, header, placements, omissions.base));
  return pieces;
}

Bytes write_redpoll(const Model& model, const Omissions& omissions) {
  return joined(redpoll_pieces(model, omissions));
}

Result<Model> read_redpoll(ByteView bytes) { return read_file_of({bytes}, 0, {}); }

Result<Model> read_mapped_redpoll(const SharedBytes& file, const FindBase& find_base) {
  return read_file_of(file, 0, find_base);
}

Result<Model> read_partial_redpoll(ByteView bytes, uint64_t max_zero_bytes, const FindBase& find_base) {
  return read_file_of({bytes}, max_zero_bytes, find_base);
}

Result<uint64_t> redpoll_weights_offset(ByteView bytes) { return weights_offset(RP_TRY(read_header(bytes))); }

}  // namespace redpoll
