// RNN, LSTM and GRU, unrolled over time.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// Each step adds some fifty nodes, so this bounds the time and memory that a file can ask of the compiler.
constexpr int64_t kMaxUnrolledSteps = 20'000;

// The hidden state, and for an LSTM the cell state.
using CellState = Values;

// From the input's and the hidden state's contributions to the gates, each [batch, gates * size].
using Cell = CellState (*)(Value from_input, Value from_hidden, const CellState& state);

Value gate_of(Value gates, int64_t index, int64_t count) {
  require(gates.size(-1) % count == 0, "the weights do not hold ", count, " gates");
  const int64_t size = gates.size(-1) / count;
  return slice(gates, -1, index * size, size);
}

CellState tanh_cell(Value from_input, Value from_hidden, const CellState& /*state*/) {
  return {tanh(from_hidden + from_input)};
}

CellState relu_cell(Value from_input, Value from_hidden, const CellState& /*state*/) {
  return {relu(from_hidden + from_input)};
}

CellState lstm_cell(Value from_input, Value from_hidden, const CellState& state) {
  require(state.size() == 2, "an LSTM needs a hidden state and a cell state");
  const Value gates = from_hidden + from_input;
  const auto gate = [&](int64_t index) { return gate_of(gates, index, 4); };
  const Value cell = sigmoid(gate(1)) * state[1] + sigmoid(gate(0)) * tanh(gate(2));
  return {sigmoid(gate(3)) * tanh(cell), cell};
}

CellState gru_cell(Value from_input, Value from_hidden, const CellState& state) {
  const auto both = [&](int64_t index) {
    return gate_of(from_input, index, 3) + gate_of(from_hidden, index, 3);
  };
  const Value candidate = tanh(gate_of(from_input, 2, 3) + sigmoid(both(0)) * gate_of(from_hidden, 2, 3));
  return {(state[0] - candidate) * sigmoid(both(1)) + candidate};
}

Value affine(Value x, Value weight, Value bias) {
  const Value y = matmul(x, transpose(weight, 0, 1));
  return bias ? y + bias : y;
}

// One direction of one layer.
struct Weights {
  Value input;
  Value hidden;
  Value input_bias;  // these three may be none
  Value hidden_bias;
  Value projection;
};

Weights weights_at(std::span<const Value> own, bool has_biases) {
  const size_t usual = has_biases ? 4 : 2;
  require(own.size() == usual || own.size() == usual + 1, "a layer cannot have ", own.size(), " parameters");
  return {own[0], own[1], has_biases ? own[2] : Value(), has_biases ? own[3] : Value(),
          own.size() > usual ? own.back() : Value()};
}

// Unrolls one direction of one layer. `x` and the result are [time, batch, features]. The input's
// contribution to all time steps is one product.
Value unroll(Cell cell, Value x, const Weights& weights, bool backwards, CellState& state) {
  const int64_t steps = x.size(0);
  const Value flat = affine(reshape(x, {steps * x.size(1), x.size(2)}), weights.input, weights.input_bias);
  const Value from_inputs = reshape(flat, {steps, x.size(1), flat.size(1)});
  Values outputs(static_cast<size_t>(steps));
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t step = backwards ? steps - 1 - i : i;
    state = cell(pick(from_inputs, 0, step), affine(state[0], weights.hidden, weights.hidden_bias), state);
    if (weights.projection) state[0] = affine(state[0], weights.projection, {});
    outputs[step] = state[0];
  }
  return stack(outputs, 0);
}

Lowering network(Cell cell) {
  return [cell](const Call& c) {
    const bool batch_first = c.flag("batch_first");
    Value x = batch_first ? transpose(c.floats("input"), 0, 1) : c.floats("input");
    const Values initial = tensor_list(c, "hx");
    const Values parameters = tensor_list(c, "params");
    const int64_t layers = c.integer("num_layers");
    const int64_t directions = c.flag("bidirectional") ? 2 : 1;
    require(layers >= 1 && layers <= std::ssize(parameters) &&
                std::ssize(parameters) % (layers * directions) == 0,
            parameters.size(), " parameters do not make ", layers, " layers");
    require(x.size(0) * layers * directions <= kMaxUnrolledSteps,
            "time steps times layers times directions is ", x.size(0) * layers * directions,
            "; the limit is ", kMaxUnrolledSteps);
    const size_t each = parameters.size() / static_cast<size_t>(layers * directions);

    std::vector<Values> finals(initial.size());
    for (int64_t layer = 0; layer < layers; ++layer) {
      if (layer > 0 && c.flag("train")) x = drop_out(c, x, c.real("dropout"));
      Values outputs;
      for (int64_t index = layer * directions; index < (layer + 1) * directions; ++index) {
        CellState state = map_each(initial, [&](Value all) { return pick(all, 0, index); });
        const Weights weights =
            weights_at(std::span(parameters).subspan(index * each, each), c.flag("has_biases"));
        outputs.push_back(unroll(cell, x, weights, index % directions == 1, state));
        for (size_t i = 0; i < state.size(); ++i) finals[i].push_back(state[i]);
      }
      x = concat(outputs, 2);
    }
    Values results = {batch_first ? transpose(x, 0, 1) : x};
    for (const Values& of_each_layer : finals) results.push_back(stack(of_each_layer, 0));
    return results;
  };
}

Lowering single_step(Cell cell) {
  return [cell](const Call& c) {
    const CellState state = tensor_list(c, "hx");
    return cell(affine(c.floats("input"), c.tensor("w_ih"), c.optional_tensor("b_ih")),
                affine(state[0], c.tensor("w_hh"), c.optional_tensor("b_hh")), state);
  };
}

}  // namespace

void define_recurrent(Table& table) {
  constexpr std::string_view kNetwork =
      "input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first";
  table.define("rnn_tanh.input", kNetwork, network(tanh_cell));
  table.define("rnn_relu.input", kNetwork, network(relu_cell));
  table.define("lstm.input", kNetwork, network(lstm_cell));
  table.define("gru.input", kNetwork, network(gru_cell));
  constexpr std::string_view kStep = "input, hx, w_ih, w_hh, b_ih, b_hh";
  table.define("rnn_tanh_cell", kStep, single_step(tanh_cell));
  table.define("rnn_relu_cell", kStep, single_step(relu_cell));
  table.define("lstm_cell", kStep, single_step(lstm_cell));
  table.define("gru_cell", kStep, single_step(gru_cell));
}

}  // namespace redpoll::lower
