// The losses of torch.nn.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

// The values of ATen's `reduction` argument.
constexpr int64_t kEach = 0;
constexpr int64_t kMean = 1;

// For the mean, the sum is divided by `total_weight`.
Value reduced(const Call& c, Value losses, Operand total_weight) {
  const int64_t reduction = c.integer("reduction", kMean);
  if (reduction == kEach) return losses;
  return reduction == kMean ? sum_all(losses) / total_weight : sum_all(losses);
}

Value reduced(const Call& c, Value losses) { return reduced(c, losses, losses.count()); }

// PyTorch has the classes on axis 1; the kernels want them last.
Value classes_last(Value x) { return x.rank() > 1 ? move_axis(x, 1, -1) : x; }

Value sum_over_classes(Value x) { return squeeze(sum(x, {-1}), -1); }

// `smoothing` of each label's probability is spread evenly over the classes.
Value negative_log_likelihood(const Call& c, Value log_probabilities, double smoothing) {
  const Value target = c.tensor("target");
  require_type("the target", target.type(),
               {kInt, sizes(log_probabilities, 0, log_probabilities.rank() - 1)});
  const Value counts = not_equal(target, c.integer("ignore_index", -100));
  const Value labels = where(counts, target, 0);
  const Value weights = c.optional_tensor("weight");
  const Value weight = weights ? take(weights, 0, labels) : splat(c.graph(), 1, {kFloat, {}});
  Value likelihood = squeeze(gather(log_probabilities, -1, unsqueeze(labels, -1)), -1) * weight;
  if (smoothing > 0) {
    const Value of_all = sum_over_classes(weights ? log_probabilities * weights : log_probabilities);
    likelihood =
        (1 - smoothing) * likelihood + smoothing / static_cast<double>(log_probabilities.size(-1)) * of_all;
  }
  return reduced(c, where(counts, -likelihood, 0), sum_all(counts * weight));
}

Value cross_entropy(const Call& c) {
  const Value log_probabilities = c.graph().add_one(Softmax{true}, {classes_last(c.floats("self"))});
  const double smoothing = c.real("label_smoothing", 0);
  if (c.tensor("target").dtype() != kFloat) return negative_log_likelihood(c, log_probabilities, smoothing);
  require_type("a target of probabilities", c.tensor("target").type(), c.floats("self").type());
  const Value target = classes_last(c.tensor("target")) * (1 - smoothing) +
                       smoothing / static_cast<double>(log_probabilities.size(-1));
  const Value terms = log_probabilities * target;
  return reduced(c, -sum_over_classes(c.has("weight") ? terms * c.tensor("weight") : terms));
}

// Finite for any x, and with the right gradient at 0.
Value log_sigmoid(Value x) { return minimum(x, 0) - log1p(exp(-abs(x))); }

Value binary_cross_entropy_with_logits(const Call& c) {
  const Value x = c.floats("self");
  const Value target = c.floats("target");
  const Value log_likelihood =
      c.has("pos_weight") ? ((c.tensor("pos_weight") - 1) * target + 1) * log_sigmoid(x) : log_sigmoid(x);
  const Value losses = (1 - target) * x - log_likelihood;
  return reduced(c, c.has("weight") ? losses * c.tensor("weight") : losses);
}

Value error_of(const Call& c) { return c.floats("self") - c.floats("target"); }

Value huber(Value error, double delta) {
  return where(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta));
}

Value kl_divergence(const Call& c) {
  const Value x = c.floats("self");
  const Value target = c.floats("target");
  if (c.flag("log_target", false)) return reduced(c, exp(target) * (target - x));
  return reduced(c, target * (log(where(equal(target, 0), 1, target)) - x));
}

}  // namespace

void define_losses(Table& table) {
  table.define("cross_entropy_loss", "self, target, weight, reduction, ignore_index, label_smoothing",
               cross_entropy);
  table.define("nll_loss nll_loss2d nll_loss_nd", "self, target, weight, reduction, ignore_index",
               [](const Call& c) { return negative_log_likelihood(c, classes_last(c.floats("self")), 0); });
  table.define("binary_cross_entropy_with_logits", "self, target, weight, pos_weight, reduction",
               binary_cross_entropy_with_logits);
  table.define("log_sigmoid", "self", [](const Call& c) { return log_sigmoid(c.floats("self")); });
  table.define("mse_loss", "self, target, reduction",
               [](const Call& c) { return reduced(c, error_of(c) * error_of(c)); });
  table.define("l1_loss", "self, target, reduction",
               [](const Call& c) { return reduced(c, abs(error_of(c))); });
  table.define("huber_loss", "self, target, reduction, delta",
               [](const Call& c) { return reduced(c, huber(error_of(c), c.real("delta", 1))); });
  table.define("smooth_l1_loss", "self, target, reduction, beta", [](const Call& c) {
    const double beta = c.real("beta", 1);
    return reduced(c, beta == 0 ? abs(error_of(c)) : huber(error_of(c), beta) / beta);
  });
  table.define("kl_div", "self, target, reduction, log_target", kl_divergence);
}

}  // namespace redpoll::lower
