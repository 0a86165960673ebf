#include "device/formats/pte/ptd.h"

#include <unordered_set>

#include "base/utf8.h"
#include "device/formats/allowance.h"
#include "device/formats/pte/tensors.h"
#include "ptd_generated.h"

namespace redpoll {
namespace {

namespace stored = ptd::stored;

using Segments = flatbuffers::Vector<flatbuffers::Offset<stored::DataSegment>>;

// Equal tensors share a segment, so the content of a sound file can be many times its size.
constexpr uint64_t kMaxPtdGrowth = 64;
constexpr uint64_t kFreeBytes = uint64_t{64} << 20U;

Result<PtdHeader> read_ptd_header(ByteView bytes) {
  RP_TRY(check_identifier(bytes, stored::FlatTensorIdentifier(), "an ExecuTorch .ptd file", "the file"));
  ByteReader reader(bytes);
  RP_TRY(reader.take(8, "the header"));  // the root's offset and the identifier
  const PtdHeader header = RP_TRY(reader.read<PtdHeader>("the header"));
  if (header.magic != PtdHeader().magic) return invalid("damaged: the header FH01 is missing");
  if (header.length < sizeof(PtdHeader)) return invalid("damaged: the header FH01 is too short");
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

}  // namespace redpoll
