// Bundled programs, which are verified if their methods are small.
#include "device/formats/bundle/verify_bundle.h"
#include "fuzz/exercise.h"
#include "fuzz/target.h"
#include "host/interop/bundle/write_bundle.h"

namespace redpoll::fuzz {
namespace bpte_target {

Status read(ByteView input) {
  const Bundle bundle = RP_TRY(read_bundle(input));
  if (const Result<Bytes> written = write_bundle(bundle); written.ok())
    RP_CHECK(read_bundle(*written).value().program == bundle.program);
  for (const BundleSuite& suite : bundle.suites) {
    if (!RP_TRY(is_small(RP_TRY(read_whole_method(bundle.program, suite.method, {}))))) return {};
  }
  RP_TRY(verify_bundle(bundle));
  return {};
}

const Registration kTarget({"bpte", read, mutate_flatbuffer});

}  // namespace bpte_target
}  // namespace redpoll::fuzz
