#include "device/formats/pte/ptd.h"

#include <numeric>
#include <unordered_set>

#include "device/formats/allowance.h"
#include "device/formats/pte/tensors.h"
#include "engine/model/utf8.h"
#include "ptd_generated.h"

namespace redpoll {
namespace {

namespace stored = ptd::stored;

using Segments = flatbuffers::Vector<flatbuffers::Offset<stored::DataSegment>>;

constexpr uint32_t kHeaderMagic = 0x31304846;  // "FH01"
constexpr size_t kHeaderAt = 8;
constexpr size_t kPaddedHeaderSize = 48;  // a multiple of 16, so the flatbuffer around it stays aligned
constexpr size_t kSegmentAlignment = 128;
// Equal tensors share a segment, so honest content can be many times its file.
constexpr uint64_t kMaxPtdGrowth = 64;
constexpr uint64_t kFreeBytes = uint64_t{64} << 20U;

// It is spliced into a finished flatbuffer, after the root's offset and the identifier.
struct PtdHeader {
  uint32_t magic = kHeaderMagic;
  uint32_t length = 40;
  uint64_t padded_length = kPaddedHeaderSize;
  uint64_t flatbuffer_size = 0;  // without this header
  uint64_t segment_base = 0;
  uint64_t segments_size = 0;
};

Result<PtdHeader> read_ptd_header(ByteView bytes) {
  ByteReader reader(bytes);
  RP_TRY(reader.take(sizeof(uint32_t), "the header"));
  const std::string_view identifier = as_text(RP_TRY(reader.take(4, "the header")));
  if (identifier != stored::FlatTensorIdentifier()) {
    if (!identifier.starts_with("FT")) return invalid("not an ExecuTorch .ptd file");
    return unsupported("the file has format ", quote(identifier), ", but only FT01 is supported");
  }
  const PtdHeader header = RP_TRY(reader.read<PtdHeader>("the header"));
  if (header.magic != kHeaderMagic || header.length < sizeof(PtdHeader)) {
    return invalid("damaged: the header FH01 is missing or too short");
  }
  RP_TRY(slice_bytes(bytes, header.padded_length, header.flatbuffer_size, "the list of tensors"));
  return header;
}

class TensorReader {
 public:
  TensorReader(const Segments* segments, ByteView area, size_t file_size)
      : segments_(segments), area_(area), allowance_(kMaxPtdGrowth * file_size + kFreeBytes) {}

  template <class Layout>
  Status add(std::string_view name, const Layout& layout, uint32_t segment, uint64_t offset) {
    RP_TRY(allowance_.spend(name.size()));
    RP_TRY(check_utf8(name, "a tensor's name"));
    if (!names_.insert(name).second) return invalid("damaged: two tensors are named ", quote(name));
    const pte::TensorInfo info = RP_TRY(
        pte::read_layout(layout.scalar_type(), layout.sizes(), layout.dim_order()).within(quote(name)));
    Tensor tensor = RP_TRY(load(info, segment, offset).within(quote(name)));
    tensors_.push_back({std::string(name), std::move(tensor)});
    return {};
  }

  NamedTensors finish() && { return std::move(tensors_); }

 private:
  Result<Tensor> load(const pte::TensorInfo& info, uint32_t index, uint64_t offset) {
    const stored::DataSegment* segment = RP_TRY(table_at(segments_, index, "segment"));
    if (info.byte_size() == 0) return Tensor(info.dtype, info.shape);
    const ByteView whole = RP_TRY(slice_bytes(area_, segment->offset(), segment->size(), "its segment"));
    const ByteView bytes = RP_TRY(slice_bytes(whole, offset, info.byte_size(), "the tensor in its segment"));
    RP_TRY(allowance_.spend(bytes.size()));
    return pte::tensor_from(info, bytes);
  }

  const Segments* segments_;
  ByteView area_;
  Allowance allowance_;
  std::unordered_set<std::string_view> names_;
  NamedTensors tensors_;
};

template <class Root>
Result<Verified<Root>> open_as(ByteView flatbuffer) {
  return Verified<Root>::open(flatbuffer, stored::FlatTensorIdentifier(), "the list of tensors");
}

size_t segment_aligned(size_t size) {
  return (size + kSegmentAlignment - 1) / kSegmentAlignment * kSegmentAlignment;
}

}  // namespace

Result<NamedTensors> read_ptd(ByteView bytes) {
  const PtdHeader header = RP_TRY(read_ptd_header(bytes));
  const ByteView flatbuffer = bytes.first(header.padded_length + header.flatbuffer_size);
  const ByteView area =
      header.segments_size == 0
          ? ByteView()
          : RP_TRY(slice_bytes(bytes, header.segment_base, header.segments_size, "the tensors' data"));
  const auto either = RP_TRY(open_as<stored::EitherRoot>(flatbuffer));
  if (either.root().version() != 0) {
    return unsupported("the file has version ", either.root().version(), ", but only 0 is supported");
  }

  if (either.root().early_segments() != nullptr) {
    const auto early = RP_TRY(open_as<stored::EarlyRoot>(flatbuffer));
    TensorReader reader(early.root().segments(), area, bytes.size());
    for (const stored::EarlyTensor* entry : tables_of(early.root().tensors())) {
      RP_TRY(reader.add(view_of(entry->key()), *entry, entry->segment_index(), entry->offset()));
    }
    return std::move(reader).finish();
  }
  const auto current = RP_TRY(open_as<stored::FlatTensor>(flatbuffer));
  TensorReader reader(current.root().segments(), area, bytes.size());
  for (const stored::NamedData* entry : tables_of(current.root().named_data())) {
    if (entry->tensor_layout() == nullptr) continue;
    RP_TRY(reader.add(view_of(entry->key()), *entry->tensor_layout(), entry->segment_index(), 0));
  }
  return std::move(reader).finish();
}

Bytes write_ptd(const NamedTensors& tensors) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<stored::DataSegment>> segments;
  std::vector<flatbuffers::Offset<stored::NamedData>> entries;
  PtdHeader header;
  for (const auto& [name, tensor] : tensors) {
    const std::vector<int32_t> sizes(tensor.shape().begin(), tensor.shape().end());
    std::vector<uint8_t> order(sizes.size());
    std::iota(order.begin(), order.end(), uint8_t{0});
    const auto layout =
        stored::CreateTensorLayoutDirect(builder, pte::code_of(tensor.dtype()), &sizes, &order);
    const auto key = builder.CreateString(name);
    entries.push_back(stored::CreateNamedData(builder, key, static_cast<uint32_t>(segments.size()), layout));
    const size_t offset = segment_aligned(header.segments_size);
    segments.push_back(stored::CreateDataSegment(builder, offset, tensor.bytes().size()));
    header.segments_size = offset + tensor.bytes().size();
  }
  stored::FinishFlatTensorBuffer(builder, stored::CreateFlatTensorDirect(builder, 0, &segments, &entries));
  const ByteView flat = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
  header.flatbuffer_size = flat.size();
  header.segment_base = segment_aligned(kPaddedHeaderSize + flat.size());

  Bytes file(header.segment_base + header.segments_size);
  const auto put = [&](size_t at, ByteView part) { std::ranges::copy(part, file.data() + at); };
  put(0, flat.first(kHeaderAt));
  flatbuffers::WriteScalar<uint32_t>(file.data(),
                                     flatbuffers::ReadScalar<uint32_t>(flat.data()) + kPaddedHeaderSize);
  put(kHeaderAt, std::as_bytes(std::span(&header, 1)));
  put(kHeaderAt + kPaddedHeaderSize, flat.subspan(kHeaderAt));
  size_t at = header.segment_base;
  for (const NamedTensor& entry : tensors) {
    put(at, entry.tensor.bytes());
    at = segment_aligned(at + entry.tensor.bytes().size());
  }
  return file;
}

}  // namespace redpoll
