// Our own model files.
#include "device/formats/crc32.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "fuzz/exercise.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace redpoll_target {

// A detached file gets a base of zeros, of the size that it asks for.
Result<Pieces> zeros_for(const BaseId& id) {
  constexpr int64_t kMaxBytes = 1 << 20;
  const auto size = static_cast<size_t>(std::min(id.bytes, kMaxBytes));
  SharedBytes base = piece_of(Bytes(size + kSlackBytes));
  base.view = base.view.first(size);
  return Pieces{base};
}

Status read(ByteView input) { return exercise(RP_TRY(read_mapped_redpoll({input}, zeros_for))); }

// Changes the model, or else the bytes and then the checksum of the header and description.
void mutate(Bytes& file, Mutator& mutator) {
  constexpr size_t kChecksumAt = 8;
  if (mutator.one_in(2) && mutate_model(file, mutator)) return;
  mutate_flatbuffer(file, mutator);
  const Result<uint64_t> end = redpoll_weights_offset(file);
  if (!end.ok() || *end > file.size()) return;
  const uint32_t checksum = crc32_of(ByteView(file).first(*end).subspan(kChecksumAt + sizeof(uint32_t)));
  std::memcpy(&file[kChecksumAt], &checksum, sizeof(checksum));
}

const Registration kTarget({"redpoll", read, mutate});

}  // namespace redpoll_target
}  // namespace redpoll::fuzz
