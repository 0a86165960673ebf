// Pickled tensors from torch.save, zipped or not.
#include "archives/torch_save.h"
#include "formats/sniff.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace pth_target {

Status read(ByteView input) {
  Allowance allowance = allowance_for_archive(input);
  RP_TRY(to_named_tensors(RP_TRY(read_torch_save(input, allowance)), allowance));
  return {};
}

void mutate(Bytes& file, Mutator& mutator) { (is_zip(file) ? mutate_zip : mutate_bytes)(file, mutator); }

const Registration kTarget({"pth", read, mutate});

}  // namespace pth_target
}  // namespace redpoll::fuzz
