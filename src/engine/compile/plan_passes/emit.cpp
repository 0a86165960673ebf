// Turns the graph into a plan. Each value gets a buffer and strides, in the axis order that layout
// propagation prefers. A view only changes strides, and a copy is made only where a kernel cannot follow
// them:
//
//   relu(matmul(x, permute(w)))   ->   t0 = matmul(x, w with its strides swapped); t1 = chain<relu>(t0)
//
// What depends on constants alone goes to `Plan::setup`. Writes to state come last.
#include <algorithm>

#include "engine/compile/passes.h"
#include "engine/compile/plan_passes/layout.h"
#include "engine/compile/plan_passes/plan_builder.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using Accesses = std::vector<Access>;

// A matrix that this many products would each transpose, as at the steps of a sequence, is transposed once.
constexpr int kMinSharingProducts = 3;

bool repeats_elements(const Access& access) {
  for (size_t axis = 0; axis < access.shape.size(); ++axis) {
    if (access.shape[axis] > 1 && access.strides[axis] == 0) return true;
  }
  return false;
}

Access transposed(const Access& access) {
  AxisOrder order = row_major_order(access.shape.size());
  std::iter_swap(order.end() - 1, order.end() - 2);
  return permuted(access, order);
}

class Emitter {
 public:
  Emitter(const Graph& graph, const Options& options)
      : graph_(graph),
        options_(options),
        preferred_(propagate_layouts(graph, options.layout)),
        accesses_(graph.value_count()),
        sources_(graph.value_count()),
        right_uses_(graph.value_count()) {
    for (const Node& node : graph.nodes()) {
      if (node.is<MatMul>()) ++right_uses_[node.inputs[1]];
    }
  }

  Plan run() && {
    builder_.plan.origins = graph_.origins;
    const auto loss = std::ranges::find(graph_.outcomes, Role::kLoss, &Outcome::role);
    for (const Node& node : graph_.nodes()) {
      builder_.is_backward = loss != graph_.outcomes.end() && node.first > loss->value;
      emit_node(node);
    }
    builder_.is_backward = true;
    emit_outcomes();
    return std::move(builder_.plan);
  }

 private:
  void emit_node(const Node& node) {
    node_ = &node;
    builder_.origin = node.origin;
    in_.clear();
    uint64_t sources = 0;
    for (const ValueId input : node.inputs) {
      in_.push_back(accesses_[input]);
      sources |= sources_[input];
    }
    if (const Input* input = node.as<Input>()) sources = uint64_t{1} << std::min(input->index, 63);
    const Accesses outputs =
        std::visit([&](const auto& primitive) { return translate(primitive); }, node.primitive);
    std::copy(outputs.begin(), outputs.end(), accesses_.begin() + node.first);
    std::fill_n(sources_.begin() + node.first, outputs.size(), sources);
  }

  void emit_outcomes() {
    // All reads come before the first write to state, so that one state may be set from another.
    std::vector<Instruction> writes;
    for (const Outcome& outcome : graph_.outcomes) {
      Access value = accesses_[outcome.value];
      builder_.origin = graph_.producer(outcome.value).origin;
      const bool updates = outcome.role == Role::kGradient && options_.goal == Goal::kStep;
      const bool writes_state = updates || outcome.role == Role::kStateUpdate;
      const AxisOrder order =
          writes_state ? options_.layout[outcome.state] : row_major_order(value.shape.size());
      value =
          builder_.is_state(value) ? builder_.copy_in_order(value, order) : builder_.in_order(value, order);
      if (!writes_state) {
        builder_.plan.outcomes.push_back({outcome.role, outcome.state, value});
      } else if (value.count() > 0) {
        const Access state =
            builder_.state(outcome.state, graph_.type(outcome.value), order, /*constant=*/false);
        writes.push_back({.work = Copy{},
                          .inputs = {value},
                          .outputs = {state},
                          .origin = builder_.origin,
                          .is_backward = true});
        if (updates) writes.back().work = Update{};
      }
    }
    builder_.plan.steps.insert(builder_.plan.steps.end(), writes.begin(), writes.end());
  }

  const Type& type() const { return node_->types[0]; }
  AxisOrder row_major() const { return row_major_order(type().shape.size()); }
  AxisOrder preferred() const { return preferred_[node_->first].value_or(row_major()); }

  Access allocate(const Type& of, const AxisOrder& order) {
    const auto is_constant = [&](const Access& input) { return builder_.is_constant(input); };
    return builder_.allocate(of, order, !in_.empty() && std::all_of(in_.begin(), in_.end(), is_constant));
  }

  Accesses emit(Accesses inputs, Accesses outputs) {
    Instruction instruction{node_->primitive, std::move(inputs), outputs};
    if (instruction.indices() != nullptr) instruction.index_sources = sources_[node_->inputs[1]];
    builder_.emit(std::move(instruction));
    return outputs;
  }

  // The operands' order if they agree, so that the work is one flat loop; else the order that the consumer
  // prefers.
  AxisOrder order_following_inputs() const {
    std::optional<AxisOrder> agreed;
    for (const Access& input : in_) {
      if (repeats_elements(input)) continue;
      const AxisOrder order = order_of(input.strides);
      if (agreed && dense_strides(type().shape, order) != dense_strides(type().shape, *agreed)) {
        return preferred_[node_->first].value_or(*agreed);
      }
      if (!agreed) agreed = order;
    }
    return agreed.value_or(preferred());
  }

  // Each overload emits one kind of node, and returns the accesses of its outputs. This is the default, since
  // most kernels take and give row-major tensors.
  Accesses translate(const auto& /*primitive*/) {
    const Accesses inputs = map_each(in_, [&](const Access& input) { return builder_.row_major(input); });
    const Accesses outputs = map_each(
        node_->types, [&](const Type& of) { return allocate(of, row_major_order(of.shape.size())); });
    return emit(inputs, outputs);
  }

  Accesses translate(const Input& input) {
    builder_.plan.inputs.push_back({input.index, input.name, allocate(type(), row_major())});
    return {builder_.plan.inputs.back().access};
  }

  Accesses translate(const State& state) {
    const AxisOrder& order = options_.layout[static_cast<size_t>(state.index) % options_.layout.size()];
    return {builder_.state(state.index, type(), order, state.constant)};
  }

  Accesses translate(const Constant& constant) { return {builder_.given(constant.tensor)}; }
  Accesses translate(const Splat& splat) { return {builder_.splat(splat.value, type())}; }
  Accesses translate(const Uniform& /*uniform*/) { return emit({}, {allocate(type(), preferred())}); }
  Accesses translate(const Permute& permute) { return {permuted(in_[0], permute.order)}; }
  Accesses translate(const Slice& slice) { return {sliced(in_[0], slice.range)}; }

  Accesses translate(const Broadcast& broadcast) {
    in_[0].shape = broadcast.shape;
    return in_;
  }

  Accesses translate(const Reshape& reshape) {
    const std::optional<Strides> strides = reshaped_strides(in_[0].shape, in_[0].strides, reshape.shape);
    if (strides) return {{in_[0].buffer, in_[0].offset, in_[0].dtype, reshape.shape, *strides}};
    // A copy is needed. It goes straight to the order that the consumer prefers, if it can.
    const std::optional<Strides> as_preferred =
        reshaped_strides(reshape.shape, dense_strides(reshape.shape, preferred()), in_[0].shape);
    Access copy = builder_.in_order(
        in_[0], as_preferred ? order_of(*as_preferred) : row_major_order(in_[0].shape.size()));
    copy.shape = reshape.shape;
    copy.strides = dense_strides(reshape.shape, as_preferred ? preferred() : row_major());
    return {copy};
  }

  Accesses translate(const Spread& spread) {
    const Access whole = allocate(type(), order_following_inputs());
    builder_.copy(builder_.splat(0, type()), whole);
    builder_.copy(in_[0], sliced(whole, spread.range));
    return {whole};
  }

  Accesses translate(const Concat& concat) {
    const Access whole = allocate(type(), preferred_[node_->first].value_or(order_following_inputs()));
    int64_t start = 0;
    for (const Access& part : in_) {
      builder_.copy(part, sliced(whole, {concat.axis, start, part.shape[concat.axis], 1}));
      start += part.shape[concat.axis];
    }
    return {whole};
  }

  Accesses translate(const Cast& cast) {
    if (stored_as(in_[0].dtype) != cast.dtype) return emit(in_, {allocate(type(), order_following_inputs())});
    in_[0].dtype = cast.dtype;
    return in_;
  }

  Accesses translate(const Map& map) {
    const AxisOrder order = order_following_inputs();
    const Access result = allocate(type(), order);
    if (in_.back().dtype == kInt) return emit(in_, {result});

    // Each Map of floats starts as a chain of one step. An operand in another order is transposed beforehand,
    // which a copy does with vectors and a chain cannot.
    for (Access& input : in_) {
      const bool crosses = dense_strides(input.shape, order_of(input.strides)) != result.strides;
      if (crosses && !repeats_elements(input)) input = builder_.in_order(input, order);
    }
    const LoopNest loops = LoopNest::over(type().shape, map_each(in_, &Access::strides), order);
    Chain::Step step{map.function, {}};
    Accesses inputs;
    for (size_t i = 0; i < in_.size(); ++i) {
      inputs.push_back({in_[i].buffer, in_[i].offset, kFloat, loops.sizes, loops.strides[i]});
      step.operands.push_back(static_cast<int>(i));
    }
    const Access output{
        .buffer = result.buffer, .shape = loops.sizes, .strides = row_major_strides(loops.sizes)};
    builder_.emit({Chain{.steps = {step}, .stored = {static_cast<int>(in_.size())}}, inputs, {output}});
    return {result};
  }

  Accesses translate(const Reduce& /*reduce*/) {
    return emit(in_, {allocate(type(), order_of(in_[0].strides))});
  }
  Accesses translate(const Gather& /*gather*/) { return emit(in_, {allocate(type(), row_major())}); }

  Accesses translate(const Scatter& /*scatter*/) {
    const Access result = allocate(type(), row_major());
    builder_.copy(in_[0], result);
    return emit({in_[1], in_[2]}, {result});
  }

  // The micro-kernel's vectors run along the output's rows. For a column-major output, compute its transpose
  // B'A'.
  Accesses translate(const MatMul& /*matmul*/) {
    const size_t rows = type().shape.size() - 2;
    const size_t columns = rows + 1;
    const Strides strides = dense_strides(type().shape, preferred());
    const bool as_preferred = strides[rows] == 1 || strides[columns] == 1;
    const Access result = allocate(type(), as_preferred ? preferred() : row_major());
    if (result.strides[rows] == 1) {
      emit({transposed(in_[1]), transposed(in_[0])}, {transposed(result)});
    } else {
      const bool shares = in_[1].strides[columns] > 1 &&
                          right_uses_[node_->inputs[1]] >= kMinSharingProducts && !repeats_elements(in_[1]);
      emit({in_[0], shares ? builder_.row_major(in_[1]) : in_[1]}, {result});
    }
    return {result};
  }

  // A result of attention: its last axis is contiguous, and the others may be in any order.
  Access allocate_matrices(size_t output) {
    const Type& of = node_->types[output];
    AxisOrder order = preferred_[node_->first + output].value_or(row_major_order(of.shape.size()));
    std::erase(order, of.rank() - 1);
    order.push_back(of.rank() - 1);
    return allocate(of, order);
  }

  // Makes the masks' rows contiguous. The masks follow the query, the key and the value.
  void prepare_masks(const Attention& attention) {
    for (Access& mask : std::span(in_).subspan(3, size_t{attention.has_bias} + size_t{attention.has_keep})) {
      if (mask.strides.back() > 1) mask = builder_.row_major(mask);
    }
  }

  Accesses translate(const Attention& attention) {
    prepare_masks(attention);
    Accesses outputs = {allocate_matrices(0)};
    if (attention.stores) outputs.push_back(allocate(node_->types[1], row_major()));
    return emit(in_, outputs);
  }

  Accesses translate(const Rotary& /*rotary*/) {
    for (Access& input : in_) {
      if (input.strides.back() != 1) input = builder_.row_major(input);
    }
    return emit(in_, {allocate_matrices(0)});
  }

  Accesses translate(const AttentionGradient& gradient) {
    prepare_masks(gradient.forward);
    return emit(in_, {allocate_matrices(0), allocate_matrices(1), allocate_matrices(2)});
  }

  const Graph& graph_;
  const Options& options_;
  PlanBuilder builder_;
  std::vector<std::optional<AxisOrder>> preferred_;
  Accesses accesses_;              // by value
  std::vector<uint64_t> sources_;  // by value: a bit for each batch input that it depends on
  std::vector<int> right_uses_;    // by value: the products that have it on the right

  const Node* node_ = nullptr;  // being emitted
  Accesses in_;                 // its inputs
};

}  // namespace

Plan emit_instructions(const Graph& graph, const Options& options) { return Emitter(graph, options).run(); }

}  // namespace redpoll::compile
