// NumPy's archives of arrays.
#include "fuzz/data_files.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace npz_target {

const Registration kTarget({"npz", [](ByteView input) { return read_data_file(input, "arrays.npz"); },
                            mutate_zip});

}  // namespace npz_target
}  // namespace redpoll::fuzz
