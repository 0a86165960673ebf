// NumPy's arrays.
#include "fuzz/data_files.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace npy_target {

const Registration kTarget({"npy", [](ByteView input) { return read_data_file(input, "x.npy"); }});

}  // namespace npy_target
}  // namespace redpoll::fuzz
