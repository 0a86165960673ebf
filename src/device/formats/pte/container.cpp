#include "device/formats/pte/container.h"

namespace redpoll::pte {
namespace {

constexpr uint32_t kMinExtendedHeaderBytes = 24;  // as before release 1.0; later fields tell us nothing new

struct Parts {
  ByteView program;
  ByteView segments;
};

Result<Parts> split(ByteView bytes) {
  RP_TRY(check_identifier(bytes, stored::ProgramIdentifier(), "an ExecuTorch program", "the program"));
  ByteReader reader(bytes);
  RP_TRY(reader.take(8, "the header"));  // the root's offset and the identifier
  if (as_text(RP_TRY(reader.take(4, "the header"))) != "eh00") return Parts{bytes, {}};

  const uint32_t length = RP_TRY(reader.read<uint32_t>("the extended header"));
  if (length < kMinExtendedHeaderBytes)
    return invalid("damaged: the extended header has only ", length, " bytes");
  const uint64_t program_size = RP_TRY(reader.read<uint64_t>("the extended header"));
  const uint64_t segment_base = RP_TRY(reader.read<uint64_t>("the extended header"));
  const ByteView program = RP_TRY(slice_bytes(bytes, 0, program_size, "the program"));
  if (segment_base == 0) return Parts{program, {}};
  if (segment_base < program_size) return invalid("damaged: the segments start inside the program");
  RP_TRY(slice_bytes(bytes, 0, segment_base, "the program with its padding"));
  return Parts{program, bytes.subspan(segment_base)};
}

}  // namespace

Result<Container> Container::open(ByteView bytes) {
  const Parts parts = RP_TRY(split(bytes));
  auto program =
      RP_TRY(Verified<stored::Program>::open(parts.program, stored::ProgramIdentifier(), "the program"));
  Container container(std::move(program), parts.segments, bytes.size());
  for (uint32_t i = 0; i < length_of(container.program().segments()); ++i) RP_TRY(container.segment(i));
  return container;
}

const stored::ExecutionPlan* Container::find_method(std::string_view name) const {
  for (const stored::ExecutionPlan* plan : tables_of(program().execution_plan())) {
    if (view_of(plan->name()) == name) return plan;
  }
  return nullptr;
}

Result<ByteView> Container::segment(uint32_t index) const {
  const stored::DataSegment* segment = RP_TRY(table_at(program().segments(), index, "segment"));
  if (segment->size() == 0) return ByteView();
  return slice_bytes(segments_, segment->offset(), segment->size(),
                     text("segment ", index, " of the weights"));
}

Result<ByteView> Container::subsegment(const stored::SubsegmentOffsets& list, uint32_t index,
                                       uint64_t size) const {
  if (index >= length_of(list.offsets())) {
    return invalid("damaged: there is no stored tensor ", index, "; the file has ",
                   length_of(list.offsets()));
  }
  const ByteView whole = RP_TRY(segment(list.segment_index()));
  return slice_bytes(whole, number_at(list.offsets(), index), size, "a tensor in its segment");
}

Result<ByteView> Container::constant_bytes(uint32_t index, uint64_t size) const {
  const stored::SubsegmentOffsets* list = program().constant_segment();
  if (list != nullptr && length_of(list->offsets()) > 0) return subsegment(*list, index, size);
  // Before release 0.4, constants could stand in the flatbuffer itself.
  const auto* storage = RP_TRY(table_at(program().constant_buffer(), index, "constant"))->storage();
  return slice_bytes(view_of(storage), 0, size, "a constant in its buffer");
}

Result<ByteView> Container::initial_bytes(uint32_t index, uint64_t size) const {
  // ExecuTorch's runtime reads the first list, whatever `mutable_data_segments_idx` says.
  return subsegment(*RP_TRY(table_at(program().mutable_data_segments(), 0, "mutable segment")), index, size);
}

}  // namespace redpoll::pte
