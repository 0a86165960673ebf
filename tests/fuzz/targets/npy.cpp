// NumPy's arrays.
#include "fuzz/data_files.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace {

const Registration kTarget({"npy", [](ByteView input) { return read_data_file(input, "x.npy"); }});

}  // namespace
}  // namespace redpoll::fuzz
