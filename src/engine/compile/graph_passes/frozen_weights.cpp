// Lets kernels read the base as it is stored:
//
//   matmul(x, permute(w))                      ->  frozen_product(x, w); also a patch convolution
//   gather(w, indices)                         ->  frozen_rows(w, indices)
//   log_likelihood(matmul(x, permute(w)), y)   ->  frozen_likelihood(x, y, w); also for float32
//
// Any other reader of a reduced weight gets all its rows, unpacked at each step.
#include "engine/compile/graph_passes/frozen_weights.h"

#include <algorithm>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;

// With fewer classes the scores are small beside the other activations.
constexpr int64_t kMinSweptClasses = 1024;

// A value that is all of a state, in some order.
struct StateView {
  const State* state;
  Strides strides;
};

std::optional<StateView> state_view(const Graph& graph, ValueId value) {
  std::vector<ValueId> links;
  for (; graph.producer(value).is<Permute, Reshape, Detach>(); value = graph.producer(value).inputs[0])
    links.push_back(value);
  const auto* state = graph.producer(value).as<State>();
  if (state == nullptr) return std::nullopt;
  std::optional<Strides> strides = row_major_strides(state->type.shape);
  for (auto link = links.rbegin(); link != links.rend() && strides; ++link) {
    const Node& node = graph.producer(*link);
    if (const auto* order = node.as<Permute>()) {
      strides = reordered(*strides, order->order);
    } else if (node.is<Reshape>()) {
      strides = reshaped_strides(graph.type(node.inputs[0]).shape, *strides, node.types[0].shape);
    }
  }
  return strides ? std::optional(StateView{state, *strides}) : std::nullopt;
}

enum class Reading : uint8_t { kLayer, kTransposed, kEmbedding };

// A node that reads a weight's matrix in a way that a kernel has, through its input `operand`.
struct WeightRead {
  const State* state;
  size_t operand;
  Reading reading;
};

bool cuts_into_patches(const Slide& slide) {
  return slide.padding == 0 && slide.dilation == 1 && (slide.kernel == slide.stride || slide.kernel == 1) &&
         (slide.output - 1) * slide.stride + slide.kernel <= slide.input;
}

std::optional<WeightRead> weight_read(const Graph& graph, const Node& node) {
  if (!node.is<MatMul, Conv, Gather>()) return {};
  const size_t operand = node.is<Gather>() ? 0 : 1;
  const std::optional<StateView> view = state_view(graph, node.inputs[operand]);
  if (!view || view->state->type.rank() < 2 || view->state->type.dtype != kFloat) return {};
  const Shape& own = view->state->type.shape;
  const Shape& shape = graph.type(node.inputs[operand]).shape;
  const auto found_if = [&](bool fits, Reading reading) {
    return fits ? std::optional(WeightRead{view->state, operand, reading}) : std::nullopt;
  };
  if (const auto* conv = node.as<Conv>()) {
    return found_if(conv->pass == ConvPass::kForward && conv->groups == 1 && shape[3] == own[0] &&
                        cuts_into_patches(conv->window.height) && cuts_into_patches(conv->window.width) &&
                        view->strides == dense_strides(shape, {3, 2, 0, 1}),
                    Reading::kLayer);
  }
  const bool is_as_stored = own.size() == 2 && shape.size() >= 2 &&
                            std::equal(own.begin(), own.end(), shape.end() - 2) &&
                            view->strides == row_major_strides(shape);
  if (const auto* gather = node.as<Gather>()) {
    const Node& indices = graph.producer(node.inputs[1]);
    return found_if(is_as_stored && shape.size() == 2 && gather->axis == 0 && indices.is<Broadcast>() &&
                        graph.type(indices.inputs[0]).shape == Shape{indices.types[0].shape[0], 1},
                    Reading::kEmbedding);
  }
  if (is_as_stored) return found_if(true, Reading::kTransposed);
  const int64_t depth = shape.end()[-2];
  return found_if(shape.back() == own[0] && depth * own[0] == element_count(own) &&
                      view->strides.end()[-2] == 1 && view->strides.back() == depth,
                  Reading::kLayer);
}

Value as_rows(Value x) { return reshape(x, {x.count() / x.size(-1), x.size(-1)}); }

// A row for each pixel of the result, with its patch in the order of PyTorch's filters.
Value patches_of(Value image, const Window& window) {
  for (const int64_t axis : {1, 2}) {
    const Slide& slide = axis == 1 ? window.height : window.width;
    image = slice(image, axis, 0, slide.output * slide.kernel, slide.stride / slide.kernel);
  }
  const int64_t pixels = image.size(0) * window.height.output * window.width.output;
  image = reshape(image, {image.size(0), window.height.output, window.height.kernel, window.width.output,
                          window.width.kernel, image.size(3)});
  return reshape(permute(image, {0, 1, 3, 5, 2, 4}), {pixels, image.count() / pixels});
}

Values read_as_stored(const Graph& graph, Graph& into, const Node& node, const Values& inputs) {
  if (const auto* state = node.as<State>(); state != nullptr && state->is_reduced()) {
    const Packing& packing = *state->packing;
    const Value rows = into.add_one(FrozenRows{packing}, {into.add_one(*state), iota(into, packing.rows())});
    return {packing.transposed ? transpose(rows, 0, 1) : reshape(rows, packing.shape)};
  }
  const std::optional<WeightRead> read = weight_read(graph, node);
  if (!read || !read->state->is_reduced()) return {};
  const Packing& packing = *read->state->packing;
  const Value weight = into.add_one(*read->state);
  if (read->reading == Reading::kEmbedding) {
    if (packing.transposed) return {};
    return {into.add_one(FrozenRows{packing}, {weight, reshape(pick(inputs[1], 1, 0), {inputs[1].size(0)})})};
  }
  const auto* conv = node.as<Conv>();
  const Value x = conv != nullptr ? patches_of(inputs[0], conv->window) : as_rows(inputs[0]);
  const FrozenProduct product{packing, (read->reading == Reading::kTransposed) != packing.transposed};
  return {reshape(into.add_one(product, {x, weight}), node.types[0].shape)};
}

// The scores of an output layer: views that keep whole rows, of a product with a frozen weight and any frozen
// bias.
struct OutputLayer {
  std::vector<const Node*> views;  // the last first
  std::optional<ValueId> bias;
  ValueId x = 0;
  const State* weight = nullptr;
};

bool keeps_rows(const Graph& graph, const Node& view) {
  const int64_t last = view.types[0].rank() - 1;
  if (const auto* order = view.as<Permute>()) return order->order.back() == last;
  if (const auto* part = view.as<Slice>()) return part->range.axis != last;
  return view.is<Reshape>() && graph.type(view.inputs[0]).shape.back() == view.types[0].shape.back();
}

// The state, if `value` repeats a frozen vector for each row.
std::optional<ValueId> frozen_bias(const Graph& graph, ValueId value) {
  const int64_t classes = graph.type(value).shape.back();
  while (graph.producer(value).is<Broadcast, Reshape>() && graph.type(value).shape.back() == classes)
    value = graph.producer(value).inputs[0];
  const auto* state = graph.producer(value).as<State>();
  return state != nullptr && !state->trainable && state->type == Type{kFloat, {classes}}
             ? std::optional(value)
             : std::nullopt;
}

std::optional<OutputLayer> output_layer(const Matcher& m, ValueId scores) {
  const Graph& graph = m.graph();
  OutputLayer layer;
  while (m.only_consumer(scores) != nullptr) {
    const Node& node = graph.producer(scores);
    if (node.types[0].rank() < 2 || node.types[0].shape.back() < kMinSweptClasses) return {};
    if (const std::optional<WeightRead> read = node.is<MatMul>() ? weight_read(graph, node) : std::nullopt) {
      const std::optional<Packing>& packing = read->state->packing;
      if (!packing || (read->reading == Reading::kTransposed) != packing->transposed) return {};
      layer.x = node.inputs[0];
      layer.weight = read->state;
      return layer;
    }
    if (applies(node, Function::kAdd) && !layer.bias) {
      const size_t side = frozen_bias(graph, node.inputs[0]) ? 0 : 1;
      layer.bias = frozen_bias(graph, node.inputs[side]);
      if (!layer.bias) return {};
      scores = node.inputs[1 - side];
    } else if (node.is_view() && graph.type(node.inputs[0]).rank() > 0 && keeps_rows(graph, node)) {
      layer.views.push_back(&node);
      scores = node.inputs[0];
    } else {
      return {};
    }
  }
  return {};
}

// The labels that count, if the labels are `where(counts, ...)` and the likelihoods go only into
// `where(counts, ...)`, as in cross-entropy with an ignored index.
std::optional<ValueId> counted_labels(const Matcher& m, const Node& likelihood) {
  ValueId labels = likelihood.inputs[1];
  while (m.graph().producer(labels).is<Reshape>()) labels = m.graph().producer(labels).inputs[0];
  const Node& choice = m.graph().producer(labels);
  if (!choice.is<Map>() || choice.as<Map>()->function != Function::kSelect) return {};
  for (ValueId value = likelihood.first; const Node* reader = m.only_consumer(value); value = reader->first) {
    if (applies(*reader, Function::kSelect))
      return reader->inputs[0] == choice.inputs[0] && reader->inputs[1] == value
                 ? std::optional(choice.inputs[0])
                 : std::nullopt;
    if (!reader->is<Reshape>() && !applies(*reader, Function::kNegate) &&
        !applies(*reader, Function::kMultiply))
      break;
  }
  return {};
}

Value sweep_output_layer(const Matcher& m, const Node& node) {
  const std::optional<OutputLayer> layer =
      node.is<LogLikelihood>() ? output_layer(m, node.inputs[0]) : std::nullopt;
  if (!layer) return {};
  Value x = m.mapped(layer->x);
  Graph& into = x.graph();
  for (auto view = layer->views.rbegin(); view != layer->views.rend(); ++view) {
    const Type rows = resized((*view)->types[0], (*view)->types[0].rank() - 1, x.size(-1));
    x = (*view)->is<Reshape>() ? reshape(x, rows.shape) : into.add_one((*view)->primitive, {x});
  }
  x = as_rows(x);
  const Type each{kBool, {x.size(0), 1}};
  const std::optional<ValueId> counts = counted_labels(m, node);
  Values operands = {x, reshape(m.mapped(node.inputs[1]), each.shape),
                     counts ? reshape(m.mapped(*counts), each.shape) : splat(into, 1, each),
                     into.add_one(*layer->weight)};
  if (layer->bias) operands.push_back(m.mapped(*layer->bias));
  return reshape(into.add_one(FrozenLikelihood{*layer->weight->packing}, operands), node.types[0].shape);
}

bool reads_base(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.is<State>() && node.as<State>()->packing; });
}

}  // namespace

Graph fuse_output_layers(const Graph& graph) {
  return reads_base(graph) ? Matcher::apply(graph, {sweep_output_layer}) : graph;
}

Graph read_frozen_weights(const Graph& graph) {
  if (!reads_base(graph)) return graph;
  return rewrite(graph, [&](Graph& into, const Node& node, Values inputs) {
    if (!node.is<FrozenLikelihood>()) return read_as_stored(graph, into, node, inputs);
    inputs[3] = into.add_one(graph.producer(node.inputs[3]).primitive);
    return into.add(node.primitive, inputs);
  });
}

void find_weight_uses(const Graph& source, std::vector<WeightUse>& uses) {
  const Graph graph = prune(simplify(source));
  const auto read_otherwise = [&](ValueId value) {
    while (graph.producer(value).is_view() || graph.producer(value).is<Detach>())
      value = graph.producer(value).inputs[0];
    if (const auto* state = graph.producer(value).as<State>()) uses[state->index].otherwise = true;
  };
  for (const Node& node : graph.nodes()) {
    if (node.is_view() || node.is<Detach>()) continue;
    const std::optional<WeightRead> read = weight_read(graph, node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!read || i != read->operand) read_otherwise(node.inputs[i]);
    }
    if (!read) continue;
    WeightUse& use = uses[read->state->index];
    (read->reading == Reading::kLayer       ? use.as_layer
     : read->reading == Reading::kEmbedding ? use.as_embedding
                                            : use.as_transposed) = true;
  }
  for (const Outcome& outcome : graph.outcomes) {
    read_otherwise(outcome.value);
    if (outcome.state >= 0) uses[outcome.state].otherwise = true;
  }
}

}  // namespace redpoll::compile
