// Pickled tensors from torch.save, zipped or not.
#include "device/formats/sniff.h"
#include "fuzz/target.h"
#include "host/interop/torch/torch_save.h"

namespace redpoll::fuzz {
namespace pth_target {

Status read(ByteView input) {
  Allowance allowance = allowance_for_archive(input);
  Allowance strict = allowance;
  const bool holds_only_tensors = read_torch_save(input, strict).ok();
  const Result<TensorSet> weights = read_torch_checkpoint(input, allowance);
  RP_CHECK(weights.ok() || !holds_only_tensors);
  if (!weights.ok()) return weights.error();
  RP_TRY(to_named_tensors(*weights, allowance));
  return {};
}

void mutate(Bytes& file, Mutator& mutator) { (is_zip(file) ? mutate_zip : mutate_bytes)(file, mutator); }

const Registration kTarget({"pth", read, mutate});

}  // namespace pth_target
}  // namespace redpoll::fuzz
