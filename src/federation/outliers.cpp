#include "federation/outliers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "update/clipping.h"

namespace redpoll {
namespace {

// The bound on one kind of an update's numbers is 1 + slack * typical norm * examples ^ growth. The 1 keeps a
// fleet that has almost converged from refusing the one device that still has something to learn.
struct NormRule {
  const char* what;
  double slack;
  double growth;
};

constexpr std::array<NormRule, kPartKinds> kNormRules = {{
    // More examples mean more steps, which add up about as a random walk does.
    {"its change of the parameters", 10, 0.5},
    // Running statistics follow each device's own data, and honestly differ by far more.
    {"its float buffers", 100, 0},
    {"its integer buffers", 100, 1},
}};

// A typical norm rises at once, and falls by at most this factor in a round.
constexpr double kNormMemory = 0.95;
// An update weighs as at most so many times the trusted examples.
constexpr int64_t kWeightSlack = 5;
// The fewest updates among which one can be told from the others.
constexpr int64_t kFewestToCompare = 3;

double norm_bound(const SizeBounds& bounds, size_t kind, int64_t examples) {
  if (bounds.typical_norms[kind] == 0) return INFINITY;
  const NormRule& rule = kNormRules[kind];
  const double size = std::max(static_cast<double>(examples), bounds.typical_examples);
  return 1 + rule.slack * bounds.typical_norms[kind] * std::pow(size, rule.growth);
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

}  // namespace

UpdateSize size_of(const Update& update) {
  return {update.examples, {norm_of(update.differences), norm_of(update.values), norm_of(update.counters)}};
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
      return text("the norm of ", kNormRules[kind].what, " is ", size.norms[kind],
                  ", and recent rounds allow ", bound);
  }
  return std::nullopt;
}

int64_t SizeBounds::counted_examples(int64_t claimed) const {
  return trusted_examples == 0 ? claimed : std::min(claimed, kWeightSlack * trusted_examples);
}

double SizeBounds::clip_norm_for(int64_t claimed, bool is_weighted) const {
  if (trusted_examples == 0 || claimed <= trusted_examples) return INFINITY;
  const int64_t counted = is_weighted ? counted_examples(claimed) : trusted_examples;
  return norm_bound(*this, 0, trusted_examples) * static_cast<double>(trusted_examples) /
         static_cast<double>(counted);
}

void SizeBounds::add_accepted(const std::string& device, const UpdateSize& size) {
  add_size(round, size);
  ++round.accepted;
  const Standout update{device, size.states_examples ? size.examples : 1, size.norms[0]};
  if (trusted_examples == 0 && update.norm > round.longest.norm) round.longest = update;
  if (device != largest.device)
    runner_up_examples = std::max(runner_up_examples, std::min(update.examples, largest.examples));
  if (update.examples > largest.examples) largest = update;
}

void SizeBounds::add_refused(const UpdateSize& size) {
  add_size(round, size);
  ++round.outliers;
}

bool SizeBounds::has_been_outgrown(int64_t accepted) const {
  const bool has_one_device = runner_up_examples == 0;
  return round.outliers > accepted && (round.outliers > 1 || has_one_device);
}

std::optional<Standout> SizeBounds::close_round(int64_t accepted) {
  const RoundSizes closed = std::exchange(round, {});
  // Release 0.1.0 kept no sizes, so a round that it began teaches nothing.
  if (closed.accepted < accepted) return std::nullopt;
  const bool is_first = trusted_examples == 0;
  trusted_examples = std::max({trusted_examples, runner_up_examples, int64_t{1}});
  learn_medians(*this, closed);
  if (!is_first) return std::nullopt;

  const Standout& longest = closed.longest;
  if (accepted >= kFewestToCompare && longest.norm > norm_bound(*this, 0, longest.examples)) return longest;
  // A fleet may well have one giant. It needs no second device to vouch for its size if it is there from the
  // start, and has moved much further than the others, as so many more steps do.
  const bool has_moved_far = largest.norm > 2 * typical_norms[0] * std::sqrt(typical_examples);
  if (has_moved_far || accepted < kFewestToCompare) trusted_examples = largest.examples;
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
