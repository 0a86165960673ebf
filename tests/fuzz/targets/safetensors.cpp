// safetensors files.
#include "device/formats/safetensors.h"

#include "device/formats/privacy_stamp.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace safetensors_target {

Status read(ByteView input) {
  const NamedTensors tensors = RP_TRY(read_safetensors(input));
  RP_CHECK(std::ranges::is_permutation(read_safetensors(write_safetensors(tensors)).value(), tensors));
  const StampedWeights stamped = RP_TRY(read_stamped_weights(input));
  RP_CHECK(std::ranges::is_permutation(read_safetensors(write_stamped_weights(stamped)).value(), tensors));
  return {};
}

// Mostly changes the header, and states its new length.
void mutate(Bytes& file, Mutator& mutator) {
  const Result<uint64_t> length = ByteReader(file).read<uint64_t>("the length");
  if (!length.ok() || *length > file.size() - sizeof(uint64_t) || mutator.one_in(4))
    return mutate_bytes(file, mutator);
  const auto start = file.begin() + sizeof(uint64_t);
  const auto end = start + static_cast<int64_t>(*length);
  Bytes header(start, end);
  mutate_json(header, mutator);
  file.insert(file.erase(start, end), header.begin(), header.end());
  const uint64_t new_length = header.size();
  std::memcpy(file.data(), &new_length, sizeof(new_length));
}

const Registration kTarget({"safetensors", read, mutate});

}  // namespace safetensors_target
}  // namespace redpoll::fuzz
