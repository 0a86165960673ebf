// The archives of torch.export.save, by way of the code that tells formats apart.
#include "archives/model_io.h"
#include "fuzz/exercise.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace {

Status read(ByteView input) { return exercise(RP_TRY(read_model(input))); }

const Registration kTarget({"pt2", read, mutate_zip});

}  // namespace
}  // namespace redpoll::fuzz
