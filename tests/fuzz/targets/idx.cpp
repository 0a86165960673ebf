// MNIST's files, gzipped or not.
#include "fuzz/data_files.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace idx_target {

const Registration kTarget({"idx", [](ByteView input) { return read_data_file(input, "images-ubyte"); }});

}  // namespace idx_target
}  // namespace redpoll::fuzz
