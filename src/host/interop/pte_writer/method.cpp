#include "host/interop/pte_writer/method.h"

namespace redpoll::pte_writer {
namespace {

AxisOrder inverse(const AxisOrder& axes) {
  AxisOrder undone(axes.size());
  for (int64_t i = 0; i < std::ssize(axes); ++i) undone[axes[i]] = i;
  return undone;
}

}  // namespace

View View::permuted(const AxisOrder& axes) const {
  View view = *this;
  for (size_t i = 0; i < axes.size(); ++i) {
    view.shape[i] = shape[axes[i]];
    view.strides[i] = strides[axes[i]];
  }
  return view;
}

View View::restored(const AxisOrder& axes) const { return permuted(inverse(axes)); }

View View::reshaped(Shape sizes) const {
  RP_CHECK(is_row_major() && element_count(sizes) == count());
  Strides steps = row_major_strides(sizes);
  return {buffer, dtype, std::move(sizes), std::move(steps)};
}

View View::unrepeated() const {
  View view = *this;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

View Method::add(Buffer buffer) {
  View view{static_cast<int32_t>(buffers.size()), buffer.dtype, buffer.shape,
            row_major_strides(buffer.shape)};
  buffers.push_back(std::move(buffer));
  return view;
}

View Method::filled(double number, DType dtype, const Shape& shape) {
  const Shape ones(shape.size(), 1);
  const Tensor exact = Tensor::of<double>(ones, {number});
  return add({dtype, ones, std::make_shared<const Tensor>(exact.view(), dtype)}).broadcast(shape);
}

View Method::call(std::string_view kernel, std::vector<Argument> arguments, DType dtype, Shape shape) {
  calls.push_back({kernel, std::move(arguments), {fresh(dtype, std::move(shape))}});
  return calls.back().results[0];
}

View Method::packed(const View& view) {
  View stored = view.unrepeated();
  if (stored.is_row_major()) return stored;
  const AxisOrder order = stored.order();
  return call("permute_copy.out", {stored.permuted(order), inverse(order)}, view.dtype, stored.shape);
}

View Method::dense(const View& view) {
  if (view.count() == 0) return fresh(view.dtype, view.shape);
  View stored = packed(view);
  if (stored.shape == view.shape) return stored;
  return call("expand_copy.out", {stored, view.shape, false}, view.dtype, view.shape);
}

View Method::converted(const View& view, DType dtype) {
  if (view.dtype == dtype) return view;
  const AxisOrder order = view.order();
  return copy(packed(view.permuted(order)), dtype).restored(order).broadcast(view.shape);
}

}  // namespace redpoll::pte_writer
