#include "host/coordinator/outliers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "device/update/clipping.h"
#include "host/coordinator/strategy.h"

namespace redpoll {
namespace {

// The bound on one kind of an update's numbers is 1 + slack * typical norm * examples ^ growth. The 1 keeps a
// fleet that has almost converged from refusing the one device that still has something to learn. For
// parameters that are far larger, as in a regression on prices, a tenth of their scale takes its place.
struct NormRule {
  const char* what;
  double slack;
  double growth;
};

constexpr std::array<NormRule, kPartKinds> kNormRules = {{
    // More examples mean more steps, which add up faster than a random walk and slower than a straight line.
    {"parameters", 10, 0.75},
    // Running statistics follow each device's own data, and honestly differ by far more.
    {"float buffers", 100, 0},
    {"integer buffers", 100, 1},
}};

// A typical norm rises at once, and falls by at most this factor in a round.
constexpr double kNormMemory = 0.95;
// An update weighs as at most so many times the trusted examples.
constexpr int64_t kWeightSlack = 5;
// The fewest updates among which one can be told from the others.
constexpr int64_t kMinToCompare = 3;

double norm_bound(const SizeBounds& bounds, size_t kind, int64_t examples) {
  if (bounds.typical_norms[kind] == 0) return INFINITY;
  const NormRule& rule = kNormRules[kind];
  // However many examples a device claims, beyond this they allow it a longer step only once they are
  // trusted.
  if (kind == 0)
    examples = std::min(examples, std::max({kFullWeight, bounds.trusted_examples, bounds.giant.examples}));
  const double size = std::max(static_cast<double>(examples), bounds.typical_examples);
  const double floor = kind == 0 ? std::max(1.0, bounds.parameter_scale / rule.slack) : 1;
  return floor + rule.slack * bounds.typical_norms[kind] * std::pow(size, rule.growth);
}

void add_size(RoundSizes& round, const UpdateSize& size) {
  const auto examples = static_cast<double>(size.examples);
  if (size.states_examples) round.examples.add(examples);
  for (size_t kind = 0; kind < kPartKinds; ++kind)
    round.norms[kind].add(size.norms[kind] / std::pow(examples, kNormRules[kind].growth));
}

void learn_medians(SizeBounds& bounds, const RoundSizes& round) {
  if (!round.examples.bins.empty())
    bounds.typical_examples = std::min(round.examples.median(), static_cast<double>(bounds.trusted_examples));
  for (size_t kind = 0; kind < kPartKinds; ++kind) {
    double& typical = bounds.typical_norms[kind];
    typical = std::max(kNormMemory * typical, round.norms[kind].median());
  }
}

int64_t examples_trusted_of(const SizeBounds& bounds, const std::string& device) {
  return std::max(bounds.trusted_examples, device == bounds.giant.device ? bounds.giant.examples : 0);
}

// Whether the round's largest update points the way of the rest of the sum, by more than chance would. In
// units of the deviation of a random cosine, `significance` is how much more.
bool agrees_with_others(const RoundSizes& round, std::span<const UpdateSum> sums, double significance) {
  const Sketch& largest = round.sketch_of_largest;
  Sketch others(largest.size());
  for (const UpdateSum& sum : sums) {
    const UpdateTotals totals = touched_totals_of(sum);
    std::ranges::transform(others, sketch_of(totals.differences, totals.rows, 1), others.begin(),
                           std::plus());
  }
  std::ranges::transform(others, largest, others.begin(), std::minus());
  constexpr double kMaxCosine = 0.7;  // of a model with so few parameters that chance reaches far
  return cosine_of(largest, others) >
         std::min(kMaxCosine, significance / std::sqrt(static_cast<double>(largest.size())));
}

// Among a few updates, the others' direction says little, and any update within the ordinary bound can
// outweigh them already. So one that is within it, and claims a moderate number of examples, is believed.
bool is_modest_among_few(const SizeBounds& bounds, const UpdateRecord& update, int64_t accepted) {
  return static_cast<double>(accepted) <= kNormRules[0].slack &&
         update.examples <= kWeightSlack * kWeightSlack * bounds.trusted_examples &&
         update.norm <= norm_bound(bounds, 0, bounds.trusted_examples);
}

// Up to this scale, the parameters do not raise the bounds. So a small scale needs only an upper bound, which
// the rows that change can keep up; once that has passed half the limit, the scale is measured again.
constexpr double kScaleWithoutEffect = kNormRules[0].slack;

// The root mean square of the trainable parameters, with those that are not selected as zeros.
double scale_of_parameters(const NamedTensors& weights, const UpdateLayout& layout,
                           const RowSelection& rows) {
  double norm = 0;
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    if (layout.parts[i].kind != PartKind::kDifference) continue;
    visit_floats(weights[i].tensor, layout.parts[i], rows,
                 [&](std::span<const float> numbers) { norm = std::hypot(norm, norm_of(numbers)); });
  }
  return norm / std::sqrt(static_cast<double>(std::max<size_t>(1, layout.differences)));
}

}  // namespace

namespace {

// A strategy's extra tensors come last. They have no bound, since only the strategy knows how large they may
// be.
double norm_of_weights(const Update& update, const UpdateLayout& layout) {
  const size_t extras = count_extras(layout);
  if (extras == 0 || update.differences.empty()) return norm_of(update);
  return norm_of(std::span(update.differences).first(update.differences.size() - extras));
}

}  // namespace

UpdateSize size_of(const Update& update, const UpdateLayout& layout, const NamedTensors& weights) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  double change = 0;  // these three are sums of squares
  double values = 0;
  double counts = 0;
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    const UpdatePart& part = layout.parts[i];
    if (part.kind == PartKind::kDifference || part.kind == PartKind::kServed) continue;
    const Tensor old(weights[i].tensor.view(), DType::kFloat64);
    for (size_t at = part.offset; const double before : old.as<double>()) {
      if (part.is_shared()) {
        // An algorithm's count of work grows with the examples, which are bounded in their own way.
        change +=
            std::pow(update.values[at++] / static_cast<double>(std::max<int64_t>(1, update.examples)), 2);
      } else if (part.kind == PartKind::kValue) {
        // The first finite value of a buffer that starts at infinity counts from 0.
        const double after = update.values[at++];
        const double start = std::isinf(before) ? 0 : before;
        if (after != before) change += std::pow(std::clamp(after, -kLargest, kLargest) - start, 2);
        values += start * start;
      } else {
        // The round takes the maximum, so only a rise can matter.
        counts += std::pow(std::max(0.0, static_cast<double>(update.counters[at++]) - before), 2);
      }
    }
  }
  // Buffers that have settled still get a bound: about their own size, and some counts for each example.
  const double least_change = std::sqrt(values) / kNormRules[1].slack;
  return {.examples = update.examples,
          .norms = {norm_of_weights(update, layout), std::max(std::sqrt(change), least_change),
                    std::max(std::sqrt(counts), 1.0)}};
}

void SizeBounds::measure_parameters(const NamedTensors& weights, const UpdateLayout& layout) {
  if (!layout.has_tables() || parameter_scale == 0 || parameter_scale > kScaleWithoutEffect / 2)
    parameter_scale = scale_of_parameters(weights, layout, {});
}

void SizeBounds::allow_for_step(const NamedTensors& next, const UpdateLayout& layout,
                                const RowSelection& changed) {
  if (!layout.has_tables() || parameter_scale > kScaleWithoutEffect / 2) return;
  parameter_scale =
      std::min(std::hypot(parameter_scale, scale_of_parameters(next, layout, changed)), kScaleWithoutEffect);
}

void Histogram::add(double number) {
  if (number <= 0) return;
  const auto index = static_cast<int64_t>(std::ceil(2 * std::log2(number)));
  auto bin = std::ranges::lower_bound(bins, index, {}, &std::pair<int64_t, int64_t>::first);
  if (bin == bins.end() || bin->first != index) bin = bins.insert(bin, {index, 0});
  ++bin->second;
}

double Histogram::median() const {
  int64_t total = 0;
  for (const auto& [index, count] : bins) total += count;
  int64_t below = 0;
  for (const auto& [index, count] : bins) {
    below += count;
    if (2 * below >= total) return std::exp2(static_cast<double>(index) / 2);
  }
  return 0;
}

std::optional<std::string> SizeBounds::objection_to(const UpdateSize& size) const {
  for (size_t kind = 0; kind < kPartKinds; ++kind) {
    const double bound = norm_bound(*this, kind, size.examples);
    if (size.norms[kind] > bound)
      return text("its change of the ", kNormRules[kind].what, " has a norm of ", size.norms[kind],
                  ", and recent rounds allow ", bound);
  }
  return std::nullopt;
}

int64_t SizeBounds::counted_examples(const std::string& device, int64_t claimed) const {
  return trusted_examples == 0 ? claimed
                               : std::min(claimed, kWeightSlack * examples_trusted_of(*this, device));
}

double SizeBounds::clip_norm_for(const std::string& device, int64_t claimed, bool is_weighted) const {
  const int64_t trusted = examples_trusted_of(*this, device);
  if (trusted == 0 || claimed <= trusted) return INFINITY;
  const int64_t counted = is_weighted ? counted_examples(device, claimed) : trusted;
  return norm_bound(*this, 0, trusted) * static_cast<double>(trusted) / static_cast<double>(counted);
}

bool SizeBounds::may_be_new_giant(const std::string& device, int64_t claimed) const {
  return claimed > kWeightSlack * std::max(runner_up_examples, examples_trusted_of(*this, device));
}

void SizeBounds::add_accepted(const std::string& device, const UpdateSize& size, double weight) {
  add_size(round, size);
  ++round.accepted;
  const UpdateRecord update{device, size.states_examples ? size.examples : 1, size.norms[0]};
  for (size_t kind = 0; trusted_examples == 0 && kind < kPartKinds; ++kind) {
    if (size.norms[kind] > round.longest[kind].norm)
      round.longest[kind] = {device, update.examples, size.norms[kind]};
  }
  if (device != largest.device)
    runner_up_examples = std::max(runner_up_examples, std::min(update.examples, largest.examples));
  if (update.examples > largest.examples) largest = update;

  if (update.examples > round.largest.examples) {
    round.largest = update;
    round.sketch_of_largest = size.sketch;
    for (double& number : round.sketch_of_largest) number *= weight;
  }
  if (!may_be_new_giant(round.largest.device, round.largest.examples)) round.sketch_of_largest.clear();
}

void SizeBounds::add_refused(const UpdateSize& size) {
  add_size(round, size);
  ++round.outliers;
}

bool SizeBounds::has_been_outgrown(int64_t accepted) const {
  const bool has_one_device = runner_up_examples == 0;
  return round.outliers > accepted && (round.outliers > 1 || has_one_device);
}

std::optional<UpdateRecord> SizeBounds::close_round(int64_t accepted, std::span<const UpdateSum> sums) {
  const RoundSizes closed = std::exchange(round, {});
  // Release 0.1.0 kept no sizes, so a round that it began teaches nothing.
  if (closed.accepted < accepted) return std::nullopt;
  const bool is_first = trusted_examples == 0;
  trusted_examples = std::max(trusted_examples, runner_up_examples);
  if (is_first && accepted < kMinToCompare) trusted_examples = largest.examples;
  learn_medians(*this, closed);

  for (size_t kind = 0; is_first && accepted >= kMinToCompare && kind < kPartKinds; ++kind) {
    const UpdateRecord& longest = closed.longest[kind];
    if (longest.norm > norm_bound(*this, kind, longest.examples)) return longest;
  }
  const UpdateRecord& candidate = closed.largest;
  const double typical_norm = typical_norms[0] * std::pow(typical_examples, kNormRules[0].growth);
  if (closed.sketch_of_largest.empty() || accepted < 2 ||
      !may_be_new_giant(candidate.device, candidate.examples) || candidate.norm <= 2 * typical_norm)
    return std::nullopt;
  // After the first round a liar can try again and again, so chance must be less likely to favour it.
  if (is_modest_among_few(*this, candidate, accepted) || agrees_with_others(closed, sums, is_first ? 3 : 5)) {
    giant = candidate;
  } else if (is_first) {
    return candidate;
  }
  return std::nullopt;
}

std::optional<std::string> SizeBounds::close_masked_round(const UpdateSize& mean) {
  std::optional<std::string> objection = objection_to(mean);
  if (objection) {
    // Nobody can tell one bad device from a fleet whose updates have grown, and the second must not stall.
    for (double& typical : typical_norms) typical *= 2;
  } else {
    RoundSizes closed;
    add_size(closed, mean);
    learn_medians(*this, closed);
  }
  return objection;
}

}  // namespace redpoll
