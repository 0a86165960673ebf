// ExecuTorch's files of tensors.
#include "device/formats/pte/ptd.h"
#include "fuzz/target.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll::fuzz {
namespace ptd_target {

Status read(ByteView input) {
  const NamedTensors tensors = RP_TRY(read_ptd(input));
  RP_CHECK(read_ptd(write_ptd(tensors)).value() == tensors);
  return {};
}

const Registration kTarget({"ptd", read, mutate_flatbuffer});

}  // namespace ptd_target
}  // namespace redpoll::fuzz
