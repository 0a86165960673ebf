// From ExecuTorch's kernels, which write into `out` arguments, to the functional operators of a Program.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace redpoll::pte {

/// Where a call's results are among its arguments.
enum class Convention : uint8_t {
  kOut,        // the out arguments come last, and a return slot repeats them
  kInPlace,    // the first argument is overwritten, and a return slot repeats it
  kPrimitive,  // the result is the last argument
};

struct Translation {
  static constexpr int kNone = -1;

  std::string op;
  Convention convention = Convention::kOut;
  /// The arguments from this position on say only how to lay out or move bytes, and are dropped.
  int first_dropped = kNone;
  /// The position of an argument that is a ScalarType code.
  int dtype_position = kNone;
  /// The functional operator needs the out tensor's type as `dtype`.
  bool dtype_from_out = false;
};

/// For example "aten::add" and "out" give "aten.add.Tensor". A kernel that we do not know keeps its name.
Translation translate_kernel(std::string_view name, std::string_view overload);

}  // namespace redpoll::pte
