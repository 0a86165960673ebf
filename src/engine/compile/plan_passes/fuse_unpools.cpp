// Fuses a max pool's gradient into the gradients of the convolution before it. The unpooled gradient is zero
// except at each window's argmax, so it is never written out, and its zeros are never multiplied:
//
//   t = max_unpool(g, argmax); dw = conv_filter_gradient(x, t)
//   ->  dw = unpool+conv_filter_gradient(x, g, argmax)
#include <algorithm>

#include "engine/compile/passes.h"
#include "engine/compile/plan_passes/dataflow.h"

namespace redpoll::compile {
namespace {

// Each non-zero has an overhead of about this many multiply-adds of the dense kernel.
constexpr int64_t kMinSavedProducts = 64;
// With fewer features, a pixel of the image gradient has too few non-zeros to pay for loading and storing its
// taps.
constexpr int64_t kMinSparseFeatures = 16;
// The kernel keeps a transposed filter, and for each thread one padded image.
constexpr int64_t kMaxSparseFilter = 256 * 1024;
constexpr int64_t kMaxSparseImage = 4 * 1024 * 1024;

// Every window must start inside the input, so that each has an argmax.
bool is_plain_pool(const graph::Slide& pool, bool may_overlap) {
  return pool.padding == 0 && pool.dilation == 1 && (pool.output - 1) * pool.stride < pool.input &&
         std::max(pool.stride, pool.kernel) <= pool.input && (may_overlap || pool.kernel <= pool.stride);
}

bool is_plain_conv(const graph::Slide& conv) {
  return conv.dilation == 1 && conv.padding >= 0 && conv.padding < conv.kernel &&
         (conv.output - 1) * conv.stride < conv.input + conv.padding;
}

bool pays_to_skip(const Instruction& reader, const graph::Conv& conv, const graph::Window& pool) {
  const bool makes_filter = conv.pass == graph::ConvPass::kFilterGradient;
  const Access& filter = makes_filter ? reader.outputs[0] : reader.inputs[1];
  const auto& [down, across] = conv.window;
  if (conv.groups != 1 || filter.count() > kMaxSparseFilter || !is_plain_conv(down) ||
      !is_plain_conv(across) || !is_plain_pool(pool.height, makes_filter) ||
      !is_plain_pool(pool.width, makes_filter))
    return false;
  const int64_t features = filter.shape[3];
  const int64_t zeros = pool.height.stride * pool.width.stride - 1;
  return (down.input + 2 * down.kernel) * (across.input + 2 * across.kernel) * filter.shape[2] <=
             kMaxSparseImage &&
         zeros >= 3 && zeros * (filter.count() / features) >= kMinSavedProducts &&
         (makes_filter || features >= kMinSparseFeatures);
}

// The kernel uses the argmax indices as unchecked offsets. So they must come from the matching pool and not,
// say, from an input of the model.
bool has_own_argmax(const Plan& plan, const Dataflow& flow, const Instruction& unpool,
                    const graph::Window& window) {
  const std::optional<size_t> writer = flow.sole_writer(unpool.inputs[1].buffer);
  const auto* pool = writer ? plan.steps[*writer].as<graph::MaxPool>() : nullptr;
  return pool != nullptr && pool->window == window && plan.steps[*writer].outputs[1] == unpool.inputs[1];
}

}  // namespace

void fuse_unpools(Plan& plan) {
  const auto is_unpool = [](const Instruction& step) { return step.is<graph::MaxUnpool>(); };
  if (std::ranges::none_of(plan.steps, is_unpool)) return;
  Dataflow flow(plan);
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    const Instruction& unpool = plan.steps[position];
    const auto* pool = unpool.as<graph::MaxUnpool>();
    if (pool == nullptr || !has_own_argmax(plan, flow, unpool, pool->window)) continue;
    bool is_needed = false;
    for (const size_t at : flow.readers(unpool.outputs[0].buffer)) {
      const auto* conv = at < plan.steps.size() ? plan.steps[at].as<graph::Conv>() : nullptr;
      if (conv == nullptr || conv->pass == graph::ConvPass::kForward) {
        is_needed = true;
        continue;
      }
      Instruction& reader = plan.steps[at];
      Access& features = reader.inputs[conv->pass == graph::ConvPass::kFilterGradient ? 1 : 0];
      if (features == unpool.outputs[0] && !reader.epilogue.update &&
          pays_to_skip(reader, *conv, pool->window)) {
        features = unpool.inputs[0];
        reader.inputs.push_back(unpool.inputs[1]);
        reader.unpools = pool->window;
      }
      is_needed |= std::ranges::count(reader.inputs, unpool.outputs[0].buffer, &Access::buffer) > 0;
    }
    if (!is_needed) flow.remove(position);
  }
  flow.finish();
}

}  // namespace redpoll::compile
