// Matrix products, convolutions and pools.
#include "host/interop/pte_writer/portable.h"

namespace redpoll::pte_writer {
namespace {

using namespace graph;

View transposed(const View& x) {
  AxisOrder order = row_major_order(x.shape.size());
  std::swap(order.end()[-1], order.end()[-2]);
  return x.permuted(order);
}

View multiply(Method& method, const View& a, const View& b) {
  Shape shape = a.shape;
  shape.back() = b.shape.back();
  if (a.rank() == 2) return method.call("mm.out", {method.dense(a), method.dense(b)}, kFloat, shape);
  const int64_t batch = element_count(ShapeView(shape).first(shape.size() - 2));
  const auto stacked = [&](const Shape& sizes) { return Shape{batch, sizes.end()[-2], sizes.back()}; };
  const View left = method.dense(a).reshaped(stacked(a.shape));
  const View right = method.dense(b).reshaped(stacked(b.shape));
  return method.call("bmm.out", {left, right}, kFloat, stacked(shape)).reshaped(shape);
}

// From the IR's axes to PyTorch's.
AxisOrder image_order() { return {0, 3, 1, 2}; }
AxisOrder filter_order() { return {3, 2, 0, 1}; }

Shape reordered(const Shape& shape, const AxisOrder& order) {
  return {shape[order[0]], shape[order[1]], shape[order[2]], shape[order[3]]};
}

Integers both(const Window& window, int64_t Slide::*field) {
  return {window.height.*field, window.width.*field};
}

// How much of the padded input lies past the last window.
int64_t spare(const Slide& slide) {
  return slide.input + 2 * slide.padding - (slide.output - 1) * slide.stride -
         (slide.kernel - 1) * slide.dilation - 1;
}

}  // namespace

// As `a b` or as the transpose of `b' a'`, whichever copies less; that spares weights and their gradients.
Views emit(const MatMul& /*product*/, const Site& s) {
  const auto copied = [](const View& x) { return x.is_row_major() ? 0 : x.count(); };
  const View a = transposed(s.in[0]);
  const View b = transposed(s.in[1]);
  const int64_t result = element_count(s.type.shape);
  if (copied(a) + copied(b) + (s.read_transposed ? -result : result) < copied(s.in[0]) + copied(s.in[1]))
    return {transposed(multiply(s.method, b, a))};
  return {multiply(s.method, s.in[0], s.in[1])};
}

Views emit(const Conv& conv, const Site& s) {
  Method& m = s.method;
  const Window& window = conv.window;
  const Integers stride = both(window, &Slide::stride);
  const Integers padding = both(window, &Slide::padding);
  const Integers dilation = both(window, &Slide::dilation);
  const View x = m.dense(s.in[0].permuted(image_order()));
  if (conv.pass != ConvPass::kFilterGradient) {
    const bool backwards = conv.pass == ConvPass::kImageGradient;
    const Integers extra = backwards ? Integers{spare(window.height), spare(window.width)} : Integers{0, 0};
    const View filter = m.dense(s.in[1].permuted(filter_order()));
    return {m.call("convolution.out",
                   {x, filter, None(), stride, padding, dilation, backwards, extra, conv.groups}, kFloat,
                   reordered(s.type.shape, image_order()))
                .restored(image_order())};
  }
  const View features = m.dense(s.in[1].permuted(image_order()));
  const Shape shape = reordered(s.type.shape, filter_order());
  const View unread_filter = m.dense(m.filled(0, kFloat, shape));
  const View gradient = m.fresh(kFloat, shape);
  m.calls.push_back({"convolution_backward.out",
                     {features, x, unread_filter, None(), stride, padding, dilation, false, Integers{0, 0},
                      conv.groups, Flags{0, 1, 0}},
                     {View(), gradient, View()}});
  return {gradient.restored(filter_order())};
}

// The indices of the maxima stay integers until something needs them as floats.
Views emit(const MaxPool& pool, const Site& s) {
  const Window& window = pool.window;
  const bool rounds_up = spare(window.height) < 0 || spare(window.width) < 0;
  const Shape shape = reordered(s.type.shape, image_order());
  const View x = s.method.dense(s.in[0].permuted(image_order()));
  const Views results = {s.method.fresh(kFloat, shape), s.method.fresh(kInt, shape)};
  s.method.calls.push_back({"max_pool2d_with_indices.out",
                            {x, both(window, &Slide::kernel), both(window, &Slide::stride),
                             both(window, &Slide::padding), both(window, &Slide::dilation), rounds_up},
                            results});
  return {results[0].restored(image_order()), results[1].restored(image_order())};
}

// Not by the kernel for this gradient, which in older runtimes adds to whatever its output held.
Views emit(const MaxUnpool& /*unpool*/, const Site& s) {
  Method& m = s.method;
  const Shape shape = reordered(s.type.shape, image_order());
  const int64_t planes = shape[0] * shape[1];
  const auto rows = [&](const View& x) {
    return m.dense(x.permuted(image_order())).reshaped({planes, x.count() / planes});
  };
  const View indices = rows(m.converted(s.in[1], kInt));
  const View values = rows(s.in[0]);
  const View zeros = rows(m.filled(0, kFloat, s.type.shape));
  return {m.call("scatter_add.out", {zeros, int64_t{1}, indices, values}, kFloat, zeros.shape)
              .reshaped(shape)
              .restored(image_order())};
}

}  // namespace redpoll::pte_writer
