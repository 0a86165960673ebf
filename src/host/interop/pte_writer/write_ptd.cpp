// The writer of .ptd files, which write_pte.h declares.
#include <numeric>

#include "device/formats/pte/ptd.h"
#include "device/formats/pte/tensors.h"
#include "host/interop/pte_writer/file_layout.h"
#include "host/interop/pte_writer/method.h"
#include "host/interop/pte_writer/write_pte.h"
#include "ptd_generated.h"

namespace redpoll {

Bytes write_ptd(const NamedTensors& tensors) {
  namespace stored = ptd::stored;
  const auto segment_aligned = [](uint64_t size) -> uint64_t {
    return pte_writer::round_up(static_cast<int64_t>(size), pte_writer::kSegmentAlignment);
  };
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
  header.flatbuffer_size = builder.GetSize();
  header.segment_base = segment_aligned(header.padded_length + header.flatbuffer_size);

  Bytes file = pte_writer::start_file(builder, header, header.padded_length,
                                      header.segment_base + header.segments_size);
  size_t at = header.segment_base;
  for (const NamedTensor& entry : tensors) {
    std::ranges::copy(entry.tensor.bytes(), file.data() + at);
    at = segment_aligned(at + entry.tensor.bytes().size());
  }
  return file;
}

}  // namespace redpoll
