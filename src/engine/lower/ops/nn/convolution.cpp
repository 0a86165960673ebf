// Convolutions. The primitive has two spatial axes and its channels last; permutations cost nothing later.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

struct Convolution {
  std::vector<Slide> slides;  // one per spatial axis
  int64_t groups = 1;
};

// PyTorch's [N, C, ...] and [O, C, ...], as the primitive's [N, ..., C] and [..., C, O].
Value to_image(Value x) { return move_axis(x, 1, -1); }
Value from_image(Value x) { return move_axis(x, -1, 1); }
Value to_filter(Value weight) { return move_axis(move_axis(weight, 1, -1), 0, -1); }
Value from_filter(Value filter) { return move_axis(move_axis(filter, -1, 0), -1, 1); }

// One pass over one or two spatial axes; a single one gets a height of 1.
Value run_pass(ConvPass pass, const Convolution& conv, Value a, Value b) {
  if (conv.slides.size() == 2)
    return a.graph().add_one(Conv{pass, {conv.slides[0], conv.slides[1]}, conv.groups}, {a, b});
  if (conv.slides.size() != 1)
    refuse_unsupported("this pass of a convolution over ", conv.slides.size(), " axes");
  const bool makes_filter = pass == ConvPass::kFilterGradient;
  const Convolution flat{{Slide(), conv.slides[0]}, conv.groups};
  return squeeze(run_pass(pass, flat, unsqueeze(a, 1), unsqueeze(b, makes_filter ? 1 : 0)),
                 makes_filter ? 0 : 1);
}

// Over three axes it is a sum of convolutions over two, one per tap in depth, with depth folded into the
// batch.
Value convolve(const Convolution& conv, bool transposed, Value x, Value filter) {
  if (conv.slides.size() != 3)
    return run_pass(transposed ? ConvPass::kImageGradient : ConvPass::kForward, conv, x, filter);
  const Slide& depth = conv.slides[0];
  const Convolution planar{{conv.slides[1], conv.slides[2]}, conv.groups};
  const int64_t reach = (depth.output - 1) * depth.stride + (depth.kernel - 1) * depth.dilation + 1;
  const int64_t padded = std::max(reach, depth.padding + depth.input);
  if (!transposed) x = pad(x, 1, depth.padding, padded - depth.padding - depth.input);
  Value total;
  for (int64_t tap = 0; tap < depth.kernel; ++tap) {
    const Range seen{.axis = 1, .start = tap * depth.dilation, .count = depth.output, .step = depth.stride};
    const Value planes = transposed ? x : slice(x, 1, seen.start, seen.count, seen.step);
    Value term =
        convolve(planar, transposed, reshape(planes, joined({x.size(0) * depth.output}, sizes(x, 2))),
                 pick(filter, 0, tap));
    term = reshape(term, joined({x.size(0), depth.output}, sizes(term, 1)));
    if (transposed) term = x.graph().add_one(Spread{seen, padded}, {term});
    accumulate(total, term);
  }
  return transposed ? slice(total, 1, depth.padding, depth.input) : total;
}

// A transposed convolution is the image gradient of the one that runs the other way.
Convolution describe(const Call& c, Value x, Value weight, bool transposed,
                     std::string_view named_padding = "") {
  require(weight.rank() >= 3 && weight.rank() <= 5 && x.rank() == weight.rank(), "an input of shape ",
          x.shape(), " does not fit a weight of shape ", weight.shape());
  if (x.dtype() != kFloat) refuse_unsupported("a convolution of integers");
  const auto count = static_cast<size_t>(weight.rank() - 2);
  const Shape stride = c.per_axis("stride", count, {1});
  const Shape dilation = c.per_axis("dilation", count, {1});
  require(named_padding.empty() || named_padding == "same" || named_padding == "valid", "the padding ",
          quote(named_padding), " is unknown");
  const Shape padding = named_padding.empty() ? c.per_axis("padding", count, {0}) : Shape(count);
  Convolution conv{{}, c.integer("groups", 1)};
  for (size_t i = 0; i < count; ++i) {
    const int64_t size = x.shape()[i + 2];
    Slide slide{.input = size,
                .output = size,
                .kernel = weight.shape()[i + 2],
                .stride = stride[i],
                .dilation = dilation[i],
                .padding = padding[i]};
    require(slide.kernel >= 1 && slide.stride >= 1 && slide.dilation >= 1,
            "kernel size, stride and dilation must be at least 1");
    const int64_t span = (slide.kernel - 1) * slide.dilation;
    if (transposed) {
      slide.input = (size - 1) * slide.stride + span - 2 * slide.padding +
                    c.per_axis("output_padding", count, {0})[i] + 1;
    } else if (named_padding == "same") {
      slide.padding = span / 2;
    } else {
      require(size + 2 * slide.padding > span, "the kernel of ", weight.shape(), " is larger than the input ",
              x.shape());
      slide.output = (size + 2 * slide.padding - span - 1) / slide.stride + 1;
    }
    conv.slides.push_back(slide);
  }
  return conv;
}

Value convolution(const Call& c, bool transposed, std::string_view named_padding = "") {
  const Value weight = c.tensor("weight");
  const bool has_batch = c.tensor("input").rank() == weight.rank();
  const Value x = has_batch ? c.tensor("input") : unsqueeze(c.tensor("input"), 0);
  const Convolution conv = describe(c, x, weight, transposed, named_padding);
  Value y = convolve(conv, transposed, to_image(x), to_filter(weight));
  if (c.has("bias")) y = y + reshape(c.tensor("bias"), {y.size(-1)});
  return has_batch ? from_image(y) : squeeze(from_image(y), 0);
}

// For programs that hold their own backward graph. Unwanted results are pruned, so the mask is not needed.
Values convolution_backward(const Call& c) {
  const bool transposed = c.flag("transposed");
  const Convolution conv = describe(c, c.tensor("input"), c.tensor("weight"), transposed);
  const Value x = to_image(c.tensor("input"));
  const Value gradient = to_image(c.tensor("grad_output"));
  return {from_image(convolve(conv, !transposed, gradient, to_filter(c.tensor("weight")))),
          from_filter(run_pass(ConvPass::kFilterGradient, conv, transposed ? gradient : x,
                               transposed ? x : gradient)),
          reshape(sum(gradient, all_axes(gradient.rank() - 1)), {gradient.size(-1)})};
}

}  // namespace

void define_convolutions(Table& table) {
  constexpr std::string_view kPlain = "input, weight, bias, stride, padding, dilation, groups";
  table.define("conv1d conv2d conv3d", kPlain, [](const Call& c) { return convolution(c, false); });
  table.define("conv1d.padding conv2d.padding conv3d.padding", kPlain,
               [](const Call& c) { return convolution(c, false, c.string("padding", "valid")); });
  table.define("conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
               "input, weight, bias, stride, padding, output_padding, groups, dilation",
               [](const Call& c) { return convolution(c, true); });
  table.define("convolution",
               "input, weight, bias, stride, padding, dilation, transposed, output_padding, groups",
               [](const Call& c) { return convolution(c, c.flag("transposed")); });
  table.define(
      "convolution_backward",
      "grad_output, input, weight, bias_sizes, stride, padding, dilation, transposed, output_padding, groups",
      convolution_backward);
}

}  // namespace redpoll::lower
