// An ExecuTorch method under construction: buffers, and calls of kernels on views of them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/strides.h"

namespace redpoll::pte_writer {

/// Of tensors, in the arena and in the file.
constexpr int64_t kAlignment = 16;

inline int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

struct Buffer {
  DType dtype = DType::kFloat32;
  Shape shape;
  std::shared_ptr<const Tensor> literal;  // the content of a constant that is no state
  int32_t state = -1;                     // in `Model::state`
  bool changes = false;                   // of state: it is trained or written, so it lives in the arena
  int64_t offset = 0;                     // in the arena

  int64_t bytes() const { return element_count(shape) * static_cast<int64_t>(size_of(dtype)); }
  bool is_stored() const { return literal != nullptr || state >= 0; }
  bool is_in_arena() const { return changes || !is_stored(); }
};

/// A whole buffer, reshaped, permuted or broadcast. Kernels take only row-major views, so a view is copied
/// when a kernel needs it in another order, and permutations that cancel cost nothing.
struct View {
  int32_t buffer = -1;  // none for a result that a kernel is told to leave out
  DType dtype = DType::kUInt8;
  Shape shape = {0};
  Strides strides = {0};

  int64_t rank() const { return std::ssize(shape); }
  int64_t count() const { return element_count(shape); }
  bool is_row_major() const { return strides == row_major_strides(shape); }
  AxisOrder order() const { return order_of(strides); }

  View permuted(const AxisOrder& axes) const;
  /// Undoes `permuted`.
  View restored(const AxisOrder& axes) const;
  /// Of a row-major view.
  View reshaped(Shape sizes) const;
  /// Repeats axes of size 1.
  View broadcast(Shape sizes) const { return {buffer, dtype, std::move(sizes), strides}; }
  /// With each repeated axis at size 1.
  View unrepeated() const;
};

using Views = std::vector<View>;
using Integers = std::vector<int64_t>;
using Flags = std::vector<uint8_t>;
using None = std::monostate;
using Argument = std::variant<None, bool, int64_t, std::string, Integers, Flags, View, Views>;

struct Call {
  std::string_view kernel;          // such as "add.out"
  std::vector<Argument> arguments;  // as in its schema, without the out tensors
  Views results;                    // none for a kernel that changes its first argument
};

struct Method {
  std::vector<Buffer> buffers;
  std::vector<Call> calls;
  Views inputs;
  Views outputs;     // for the user
  Views gradients;   // in a training method
  Views parameters;  // in the order of their gradients
  int64_t arena_bytes = 0;

  View add(Buffer buffer);
  View fresh(DType dtype, Shape shape) { return add({dtype, std::move(shape)}); }
  /// One number, repeated.
  View filled(double number, DType dtype, const Shape& shape);
  /// Of a kernel with one result.
  View call(std::string_view kernel, std::vector<Argument> arguments, DType dtype, Shape shape);

  /// Row-major, with each repeated axis at size 1, for kernels that broadcast.
  View packed(const View& view);
  /// Row-major.
  View dense(const View& view);
  View converted(const View& view, DType dtype);
  /// Of a row-major view.
  View copy(const View& view, DType dtype) {
    return call("_to_copy.out", {view, false, None()}, dtype, view.shape);
  }
};

}  // namespace redpoll::pte_writer
