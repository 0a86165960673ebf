// Writing a .bpte file. Devices only read and verify them; see device/formats/bundle.
#pragma once

#include "device/formats/bundle/bundle.h"

namespace redpoll {

/// Refuses a case that does not fit its method. Tensors get the method's types and order of dimensions, as
/// ExecuTorch demands: floats may be of any width, and so may integers.
Result<Bytes> write_bundle(const Bundle& bundle);

}  // namespace redpoll
