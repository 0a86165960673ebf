// The losses of torch.nn.
#include <cmath>
#include <numbers>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// For the mean, the sum is divided by `total_weight`.
Value reduced(const Call& c, Value losses, Operand total_weight) {
  const int64_t reduction = c.integer("reduction", kMean);
  if (reduction == kNoReduction) return losses;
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
  const Value log_probabilities = c.graph().add_one(Softmax{.log = true}, {classes_last(c.floats("self"))});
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

// PyTorch bounds the logarithms at -100, and the divisor of the gradient at 1e-12.
Value binary_cross_entropy(const Call& c) {
  const Value x = c.floats("self");
  const Value target = c.floats("target");
  const Value p = detach(x);
  const Value value = (target - 1) * maximum(log1p(-p), -100) - target * maximum(log(p), -100);
  const Value losses = value + (x - p) * ((p - detach(target)) / maximum(p * (1 - p), 1e-12));
  return reduced(c, c.has("weight") ? losses * c.tensor("weight") : losses);
}

// As `clamp_min(0)`, whose gradient passes at the bound.
Value hinge(Value x) { return where(x < 0, 0, x); }

Value cosine_embedding(const Call& c) {
  constexpr double kGuard = 1e-12;
  const Value a = c.floats("input1");
  const Value b = c.floats("input2");
  const Value target = c.tensor("target");
  const Value cosine =
      sum_over_classes(a * b) / sqrt((sum_over_classes(a * a) + kGuard) * (sum_over_classes(b * b) + kGuard));
  return reduced(c, where(equal(target, 1), 1 - cosine,
                          where(equal(target, -1), hinge(cosine - c.real("margin", 0)), 0)));
}

Value hinge_embedding(const Call& c) {
  const Value x = c.floats("self");
  const Value target = c.tensor("target");
  return reduced(c,
                 where(equal(target, 1), 0, hinge(c.real("margin", 1) - x)) + where(equal(target, -1), 0, x));
}

Value triplet_margin(const Call& c) {
  const double order = c.real("p", 2);
  if (!(order > 0) || std::isinf(order)) refuse_unsupported("a distance of order ", order);
  const auto distance = [&](std::string_view from, std::string_view to) {
    const Value gap = c.floats(from) - c.floats(to) + c.real("eps", 1e-6);
    return order == 2 ? sqrt(sum_over_classes(gap * gap))
                      : power(sum_over_classes(power(abs(gap), order)), 1 / order);
  };
  Value apart = distance("anchor", "negative");
  if (c.flag("swap", false)) apart = minimum(apart, distance("positive", "negative"));
  return reduced(c, hinge(c.real("margin", 1) + distance("anchor", "positive") - apart));
}

Value multi_margin(const Call& c) {
  const Value scores = c.floats("self");
  const Value x = scores.rank() == 2 ? scores : reshape(scores, {1, scores.count()});
  const Value labels = reshape(c.tensor("target"), {x.size(0), 1});
  Value shortfall = relu(c.real("margin", 1) - gather(x, 1, labels) + x);
  if (c.real("p", 1) == 2) shortfall = shortfall * shortfall;
  if (c.has("weight")) shortfall = shortfall * take(reshape(c.floats("weight"), {x.size(1)}), 0, labels);
  const Value losses = mean(where(equal(iota(c.graph(), x.size(1)), labels), 0, shortfall), {1});
  return reduced(c, reshape(losses, c.tensor("target").shape()));
}

Value poisson(const Call& c) {
  const Value x = c.floats("input");
  const Value target = c.floats("target");
  const Value losses = c.flag("log_input") ? exp(x) - target * x : x - target * log(x + c.real("eps"));
  if (!c.flag("full")) return reduced(c, losses);
  const Value count = maximum(target, 1);
  const Value stirling = count * log(count) - count + 0.5 * log(2 * std::numbers::pi * count);
  return reduced(c, losses + where(target > 1, stirling, 0));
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
  table.define("binary_cross_entropy", "self, target, weight, reduction", binary_cross_entropy);
  table.define("soft_margin_loss", "self, target, reduction",
               [](const Call& c) { return reduced(c, -log_sigmoid(c.floats("self") * c.floats("target"))); });
  table.define("margin_ranking_loss", "input1, input2, target, margin, reduction", [](const Call& c) {
    return reduced(
        c, hinge(c.real("margin", 0) - c.floats("target") * (c.floats("input1") - c.floats("input2"))));
  });
  table.define("hinge_embedding_loss", "self, target, margin, reduction", hinge_embedding);
  table.define("cosine_embedding_loss", "input1, input2, target, margin, reduction", cosine_embedding);
  table.define("triplet_margin_loss", "anchor, positive, negative, margin, p, eps, swap, reduction",
               triplet_margin);
  table.define("multi_margin_loss", "self, target, p, margin, weight, reduction", multi_margin);
  table.define("poisson_nll_loss", "input, target, log_input, full, eps, reduction", poisson);
  table.define("kl_div", "self, target, reduction, log_target", kl_divergence);
}

}  // namespace redpoll::lower
