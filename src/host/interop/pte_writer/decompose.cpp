// Primitives that have no portable kernel, as simpler ones. An empty result keeps the node as it is.
#include <array>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"
#include "host/interop/pte_writer/stages.h"

namespace redpoll::pte_writer {
namespace {

using namespace graph;

Values decomposed(const auto& /*primitive*/, const Values& /*in*/) { return {}; }

// [B, R, C] as [B, R, groups, C / groups], and what broadcasts against that.
class Groups {
 public:
  Groups(const Normalize& norm, Value x)
      : shape_{x.size(0), x.size(1), norm.groups, x.size(2) / norm.groups}, epsilon_(norm.epsilon) {}

  Value split(Value x) const { return reshape(x, shape_); }
  Value per_channel(Value x) const { return reshape(x, {1, 1, shape_[2], shape_[3]}); }
  Value per_group(Value x) const { return reshape(x, {shape_[0], 1, shape_[2], 1}); }
  Value statistic(Value x) const { return reshape(mean(x, {1, 3}), {shape_[0], shape_[2]}); }
  Value centred(Value x, Value centre) const { return split(x) - per_group(centre); }
  Value inverse_deviation(Value variance) const { return per_group(1 / sqrt(variance + epsilon_)); }

 private:
  Shape shape_;
  double epsilon_;
};

Values decomposed(const Normalize& norm, const Values& in) {
  const Groups groups(norm, in[0]);
  const Value centre = groups.statistic(groups.split(in[0]));
  const Value centred = groups.centred(in[0], centre);
  const Value variance = groups.statistic(centred * centred);
  const Value standard = centred * groups.inverse_deviation(variance);
  const Value y = standard * groups.per_channel(in[1]) + groups.per_channel(in[2]);
  return {reshape(y, in[0].shape()), centre, variance};
}

// `standard` merges with that of the forward pass, and is kept in place of the input.
Values decomposed(const NormalizeGradient& norm, const Values& in) {
  const Groups groups(norm.forward, in[1]);
  const Value gradient = groups.split(in[0]);
  const Value inverse_deviation = groups.inverse_deviation(in[4]);
  const Value standard = groups.centred(in[1], in[3]) * inverse_deviation;
  const Value scale = groups.per_channel(in[2]);
  const Value of_scale = sum(gradient * standard, {1});
  const Value of_shift = sum(gradient, {1});
  const auto group_mean = [&](Value sums) { return mean(sums * scale, {3}) / in[1].size(1); };
  const Value drift = standard * group_mean(of_scale) + group_mean(of_shift);
  const Value of_x = (gradient * scale - drift) * inverse_deviation;
  return {reshape(of_x, in[1].shape()), reshape(sum(of_scale, {0}), in[2].shape()),
          reshape(sum(of_shift, {0}), in[2].shape())};
}

Values decomposed(const LogLikelihood& /*likelihood*/, const Values& in) {
  Graph& graph = in[0].graph();
  const Value logarithms = graph.add_one(Softmax{true}, {in[0]});
  const Value is_label = equal(iota(graph, in[0].size(-1)), in[1]);
  return {gather(logarithms, -1, in[1]), cast(is_label, kFloat) - exp(logarithms)};
}

Values decomposed(const Map& mapping, const Values& in) {
  if (mapping.function == Function::kAbs && in[0].dtype() == kBool) return {in[0]};
  return {};
}

// There is no kernel for a running product: each iteration doubles the number of factors.
Values decomposed(const Scan& scan, const Values& in) {
  if (scan.kind != Reduction::kProduct) return {};
  Value x = in[0];
  const int64_t size = x.size(-1);
  for (int64_t shift = 1; shift < size; shift *= 2) {
    const Value ones = full_like(slice(x, -1, 0, shift), 1);
    const Value others = slice(x, -1, scan.reverse ? shift : 0, size - shift);
    x = x * concat(scan.reverse ? Values{others, ones} : Values{ones, others}, -1);
  }
  return {x};
}

// The kernels pad both ends alike. Where that gives another output size, the image is padded beforehand.
Values decomposed(const Conv& conv, const Values& in) {
  Conv unpadded = conv;
  Value image = in[0];
  std::vector<std::array<int64_t, 3>> pads;
  for (const int64_t axis : {1, 2}) {
    Slide& slide = axis == 1 ? unpadded.window.height : unpadded.window.width;
    const int64_t reach = (slide.output - 1) * slide.stride + (slide.kernel - 1) * slide.dilation + 1;
    const int64_t spare = slide.input + 2 * slide.padding - reach;
    if (spare >= 0 && spare < slide.stride) continue;
    pads.push_back({axis, slide.padding, reach - slide.padding - slide.input});
    slide.input = reach;
    slide.padding = 0;
  }
  if (pads.empty()) return {};
  if (conv.pass == ConvPass::kImageGradient) {
    image = image.graph().add_one(unpadded, in);
    for (const auto& [axis, before, after] : pads) image = pad(image, axis, -before, -after);
    return {image};
  }
  for (const auto& [axis, before, after] : pads) image = pad(image, axis, before, after);
  return image.graph().add(unpadded, {image, in[1]});
}

}  // namespace

Graph decompose(const Graph& graph) {
  const Graph simpler = compile::rewrite(graph, [](Graph&, const Node& node, const Values& inputs) {
    return std::visit([&](const auto& primitive) { return decomposed(primitive, inputs); }, node.primitive);
  });
  return compile::prune(compile::simplify(simpler));
}

}  // namespace redpoll::pte_writer
