// Connectionist temporal classification (Graves et al., 2006). The forward recursion is unrolled over time,
// in logarithms, and autodiff of it is the backward recursion.
#include <algorithm>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// Stands for log(0). It is finite so that gradients are, and stays so when summed over every time step.
constexpr double kNever = -1e30;

// One length for each of `batch` examples, from a tensor or a list of numbers. A length outside 0 to
// `longest` fails the step, as an index out of range.
Value lengths_of(const Call& c, std::string_view name, int64_t batch, int64_t longest) {
  const Value lengths = stack(tensor_list(c, name), 0);
  require(lengths.dtype() == kInt && lengths.count() == batch, "argument '", name, "' must be ", batch,
          " integers, one for each example");
  return take(iota(c.graph(), longest + 1), 0, reshape(lengths, {batch, 1}));
}

// [batch, longest]: each example's labels, and then blanks.
Value padded_labels(Value targets, Value lengths, int64_t longest, int64_t blank) {
  Graph& graph = targets.graph();
  const Value indices = iota(graph, longest);
  const Value is_label = indices < lengths;
  if (targets.rank() == 2) return where(is_label, slice(targets, 1, 0, longest), blank);
  const Value starts = along(lengths, 0, Scan{}) - lengths;
  return where(is_label, take(targets, 0, where(is_label, starts + indices, 0)), blank);
}

Value log_sum_of(const Values& terms) {
  Value top = terms[0];
  for (const Value& term : terms) top = maximum(top, term);
  top = detach(top);
  Value total = zeros_like(top);
  for (const Value& term : terms) total = total + exp(term - top);
  return log(total) + top;
}

// [batch, states]: for a path that has read all of an example's input, the log-probability of ending in each
// state. The states are a blank, the first label, a blank, the second label, and so on, and a last blank.
Value sum_over_paths(Value log_probabilities, Value labels, Value input_lengths, int64_t blank) {
  const int64_t batch = labels.size(0);
  const int64_t count = 2 * labels.size(1) + 1;
  const auto shifted = [&](Value x, int64_t by, double filler) {
    return slice(concat({splat(x.graph(), filler, {x.dtype(), {batch, by}}), x}, 1), 1, 0, count);
  };
  const Value pairs =
      reshape(stack({full_like(labels, static_cast<double>(blank)), labels}, 2), {batch, count - 1});
  const Value states = pad_with_constant(pairs, {0, 1}, static_cast<double>(blank));
  // A path may leap over the blank between two labels only if they differ.
  const Value leap = where(equal(states, shifted(states, 2, static_cast<double>(blank))), kNever, 0.0);
  const Value emissions = maximum(gather(log_probabilities, 2, unsqueeze(states, 0)), kNever);

  Value paths = broadcast_to(where(equal(iota(labels.graph(), count), 0), 0.0, kNever), {batch, count});
  for (int64_t time = 0; time < log_probabilities.size(0); ++time) {
    const Value arriving = log_sum_of({paths, shifted(paths, 1, kNever), shifted(paths, 2, kNever) + leap});
    paths = where(time < input_lengths, arriving + pick(emissions, 0, time), paths);
  }
  return paths;
}

Value ctc_loss(const Call& c) {
  const Value given = c.floats("log_probs");
  const bool is_batched = given.rank() == 3;
  require(is_batched || given.rank() == 2, "log_probs must be [time, batch, classes], but is ",
          given.shape());
  const Value whole = is_batched ? given : unsqueeze(given, 1);
  const int64_t steps = whole.size(0);
  const int64_t batch = whole.size(1);
  const int64_t blank = c.integer("blank", 0);
  require(blank >= 0 && blank < whole.size(2), "the blank, ", blank, ", is not one of ", whole.size(2),
          " classes");
  const Value targets = cast(c.tensor("targets"), kInt);
  require(targets.rank() == 1 || (targets.rank() == 2 && targets.size(0) == batch), "targets of shape ",
          targets.shape(), " do not fit a batch of ", batch);

  const Value input_lengths = lengths_of(c, "input_lengths", batch, steps);
  const Value target_lengths = lengths_of(c, "target_lengths", batch, targets.size(-1));
  const int64_t longest = std::min(targets.size(-1), steps);  // no path spells more labels than it has steps
  // What lies past an input's end may be anything, even NaN.
  const Value is_input = along_axis(iota(c.graph(), steps), 0, 3) < input_lengths;
  const Value log_probabilities = where(is_input, whole, 0);
  const Value labels = padded_labels(targets, target_lengths, longest, blank);
  const Value paths = sum_over_paths(log_probabilities, labels, input_lengths, blank);

  const Value last = 2 * minimum(target_lengths, longest);
  const Value likelihood =
      log_sum_of({gather(paths, 1, last), where(last > 0, gather(paths, 1, maximum(last - 1, 0)), kNever)});
  // PyTorch's gradient has each probability added to it. That cancels below a log_softmax.
  const Value mass = reshape(sum(exp(log_probabilities), {0, 2}), {batch, 1});
  const Value is_impossible = logical_or(likelihood < kNever / 2, longest < target_lengths);
  const Value losses = where(is_impossible, c.flag("zero_infinity", false) ? 0 : kInfinity,
                             with_gradient_of(mass - likelihood, -likelihood));

  const int64_t reduction = c.integer("reduction", kMean);
  if (reduction == kNoReduction) return reshape(losses, is_batched ? Shape{batch} : Shape());
  return reduction == kMean ? sum_all(losses / maximum(target_lengths, 1)) / batch : sum_all(losses);
}

}  // namespace

void define_ctc(Table& table) {
  table.define("ctc_loss.Tensor ctc_loss.IntList",
               "log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity",
               ctc_loss);
}

}  // namespace redpoll::lower
