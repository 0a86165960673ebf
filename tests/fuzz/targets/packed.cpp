// Compressed numbers, of an update or a download. The first byte picks the compression, and the next two are
// their count. The checksum is mended.
#include "device/update/compression.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace packed_target {

Status read(ByteView input) {
  constexpr double kKeep = 0.17;
  ByteReader reader(input);
  const auto kind = static_cast<Compression>(1 + RP_TRY(reader.read<uint8_t>("the kind")) %
                                                     (choice_names(Compression()).size() - 1));
  std::vector<float> numbers(size_t{1} + RP_TRY(reader.read<uint16_t>("the count")) % 1024);
  const ByteView given = input.subspan(reader.position());
  Bytes packed(given.begin(), given.end());
  packed.resize(packed_size(kind, numbers.size(), kKeep));
  write_checksum(packed);
  return unpack(packed, kind, kKeep, numbers);
}

const Registration kTarget({"packed", read});

}  // namespace packed_target
}  // namespace redpoll::fuzz
