#include "host/readers/split.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <queue>
#include <set>

#include "device/data/sampling.h"

namespace redpoll {
namespace {

using Rows = std::vector<int64_t>;

// NIID-Bench draws again until every device has ten examples, which with many devices is never.
constexpr size_t kMinExamples = 10;
constexpr int kDraws = 20;
constexpr size_t kMaxClassesTimesDevices = 100'000'000;

// The logarithm of a gamma variate (Marsaglia and Tsang, 2000). At a small shape the variate itself
// underflows.
double log_gamma_variate(double shape, Random& random) {
  const double boost = shape < 1 ? std::log(1 - random.uniform()) / shape : 0;
  const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3;
  while (true) {
    const double x = random.normal();
    const double root = 1 + x / std::sqrt(9 * d);
    if (root <= 0) continue;
    const double v = root * root * root;
    if (std::log(1 - random.uniform()) < x * x / 2 + d * (1 - v + std::log(v)))
      return std::log(d * v) + boost;
  }
}

// The running totals of `count` shares from a symmetric Dirichlet distribution. The last is exactly 1.
std::vector<double> dirichlet_bounds(size_t count, double alpha, Random& random) {
  std::vector<double> bounds(count);
  for (double& bound : bounds) bound = log_gamma_variate(alpha, random);
  const double largest = *std::ranges::max_element(bounds);
  double total = 0;
  for (double& bound : bounds) bound = total += std::exp(bound - largest);
  for (double& bound : bounds) bound /= total;
  return bounds;
}

Result<std::vector<Rows>> rows_by_class(const Dataset& dataset) {
  const DataLayout& layout = dataset.layout();
  Error no_classes =
      invalid("a split by labels needs one class or whole number as each example's label, which ",
              dataset.name(), " does not have");
  if (layout.target_count() == 0 || element_count(layout.columns[layout.data_count].shape) != 1)
    return no_classes;
  const Tensor labels = RP_TRY(read_column(dataset, layout.data_count, DType::kFloat64));
  std::map<double, Rows> by_label;
  for (int64_t row = 0; const double label : labels.as<double>()) {
    if (label != std::floor(label)) return no_classes;
    by_label[label].push_back(row++);
  }
  std::vector<Rows> classes;
  classes.reserve(by_label.size());
  for (auto& [label, rows] : by_label) classes.push_back(std::move(rows));
  return classes;
}

// Divides each class among the devices that do not yet hold an even share of the data.
std::vector<Rows> deal_classes(const std::vector<Rows>& classes, size_t examples, const SplitOptions& options,
                               Random& random) {
  std::vector<Rows> held(static_cast<size_t>(options.devices));
  for (const Rows& rows : classes) {
    std::vector<Rows*> receivers;
    for (Rows& device : held) {
      if (device.size() * held.size() < examples) receivers.push_back(&device);
    }
    const std::vector<double> bounds = dirichlet_bounds(receivers.size(), *options.alpha, random);
    auto from = rows.begin();
    for (size_t i = 0; i < receivers.size(); ++i) {
      const auto to = rows.begin() + static_cast<ptrdiff_t>(bounds[i] * static_cast<double>(rows.size()));
      receivers[i]->insert(receivers[i]->end(), from, to);
      from = to;
    }
  }
  return held;
}

// Moves examples from the devices with most to those with fewer than `least`.
void top_up(std::vector<Rows>& held, size_t least) {
  std::priority_queue<std::pair<size_t, size_t>> donors;
  for (size_t i = 0; i < held.size(); ++i) {
    if (held[i].size() > least) donors.emplace(held[i].size(), i);
  }
  for (Rows& receiver : held) {
    while (receiver.size() < least) {
      const size_t index = donors.top().second;
      donors.pop();
      Rows& donor = held[index];
      while (receiver.size() < least && donor.size() > least) {
        receiver.push_back(donor.back());
        donor.pop_back();
      }
      if (donor.size() > least) donors.emplace(donor.size(), index);
    }
  }
}

size_t min_share(size_t examples, size_t devices) {
  return std::clamp<size_t>(examples / devices / 2, 1, kMinExamples);
}

Split shuffled_split(std::vector<Rows> held, Random& random) {
  for (Rows& rows : held) random.shuffle(std::span(rows));
  return [held = std::move(held)](int64_t device) { return held[static_cast<size_t>(device)]; };
}

Result<Split> dirichlet_partition(const Dataset& dataset, const SplitOptions& options, RandomKey key) {
  std::vector<Rows> classes = RP_TRY(rows_by_class(dataset));
  const auto devices = static_cast<size_t>(options.devices);
  if (classes.size() * devices > kMaxClassesTimesDevices) {
    return invalid("a Dirichlet split of ", classes.size(), " classes over ", devices,
                   " devices is too large: the limit of their product is ", kMaxClassesTimesDevices);
  }
  Random random(key);
  for (Rows& rows : classes) random.shuffle(std::span(rows));
  const auto examples = static_cast<size_t>(dataset.size());
  const size_t least = min_share(examples, devices);
  const bool can_redraw = classes.size() * devices * kDraws <= kMaxClassesTimesDevices / 100;
  std::vector<Rows> held;
  for (int draw = 0; draw < (can_redraw ? kDraws : 1); ++draw) {
    held = deal_classes(classes, examples, options, random);
    if (std::ranges::all_of(held, [&](const Rows& rows) { return rows.size() >= least; })) break;
  }
  top_up(held, least);
  return shuffled_split(std::move(held), random);
}

// NIID-Bench's quantity skew: all the examples are dealt as if they were one class.
Split size_partition(int64_t examples, const SplitOptions& options, RandomKey key) {
  std::vector<Rows> all{first_rows(examples)};
  Random random(key);
  random.shuffle(std::span(all[0]));
  std::vector<Rows> held = deal_classes(all, all[0].size(), options, random);
  top_up(held, min_share(all[0].size(), held.size()));
  return shuffled_split(std::move(held), random);
}

// A device's classes. The first are assigned round-robin, as in NIID-Bench, so that each class has a device.
// The rest are drawn.
std::vector<size_t> classes_of(int64_t device, int64_t classes, const SplitOptions& options, RandomKey key) {
  std::vector<size_t> chosen = {static_cast<size_t>(device % classes)};
  for (int64_t next = device + options.devices;
       next < classes && std::ssize(chosen) < options.labels_per_device; next += options.devices) {
    chosen.push_back(static_cast<size_t>(next));
  }
  const std::set<size_t> taken(chosen.begin(), chosen.end());
  for (LazyShuffle order(classes, key.with("classes").with(static_cast<uint64_t>(device)));
       std::ssize(chosen) < options.labels_per_device;) {
    if (const auto drawn = static_cast<size_t>(order.next()); !taken.contains(drawn)) chosen.push_back(drawn);
  }
  return chosen;
}

Result<Split> label_partition(std::vector<Rows> classes, const SplitOptions& options, RandomKey key) {
  const int64_t each = *options.labels_per_device;
  if (options.devices * each < std::ssize(classes)) {
    return invalid(options.devices, " devices with ", each, " labels each cannot hold all ", classes.size(),
                   " classes; raise simulation.devices or simulation.labels_per_device");
  }
  std::vector<std::vector<size_t>> holders(classes.size());
  for (int64_t device = 0; device < options.devices; ++device) {
    for (const size_t chosen : classes_of(device, std::ssize(classes), options, key)) {
      holders[chosen].push_back(static_cast<size_t>(device));
      if (holders[chosen].size() <= classes[chosen].size()) continue;
      return invalid(
          "a class has only ", classes[chosen].size(), " examples, and more devices are to share it; ",
          "lower simulation.devices, or set simulation.examples_per_device so that each draws its own");
    }
  }
  Random random(key);
  std::vector<Rows> held(static_cast<size_t>(options.devices));
  for (size_t chosen = 0; chosen < classes.size(); ++chosen) {
    random.shuffle(std::span(classes[chosen]));
    for (size_t i = 0; const int64_t row : classes[chosen])
      held[holders[chosen][i++ % holders[chosen].size()]].push_back(row);
  }
  return shuffled_split(std::move(held), random);
}

Split label_draws(std::vector<Rows> classes, const SplitOptions& options, RandomKey key) {
  return [classes = std::move(classes), options, key](int64_t device) {
    const std::vector<size_t> chosen = classes_of(device, std::ssize(classes), options, key);
    Random random(key.with(static_cast<uint64_t>(device)));
    Rows rows(static_cast<size_t>(*options.examples_per_device));
    for (size_t i = 0; i < rows.size(); ++i) {
      const Rows& members = classes[chosen[i % chosen.size()]];
      rows[i] = members[random.below(members.size())];
    }
    return rows;
  };
}

Result<Split> split_by_labels(const Dataset& dataset, const SplitOptions& options, RandomKey key) {
  std::vector<Rows> classes = RP_TRY(rows_by_class(dataset));
  if (options.labels_per_device > std::ssize(classes)) {
    return invalid("simulation.labels_per_device is ", *options.labels_per_device, ", but ", dataset.name(),
                   " has only ", classes.size(), " classes");
  }
  if (options.examples_per_device) return label_draws(std::move(classes), options, key);
  return label_partition(std::move(classes), options, key);
}

Split iid_partition(int64_t examples, int64_t devices, RandomKey key) {
  Rows rows = first_rows(examples);
  Random(key).shuffle(std::span(rows));
  return [rows = std::move(rows), examples, devices](int64_t device) {
    return Rows(rows.begin() + device * examples / devices, rows.begin() + (device + 1) * examples / devices);
  };
}

Split iid_draws(int64_t examples, int64_t count, RandomKey key) {
  return [=](int64_t device) {
    LazyShuffle order(examples, key.with(static_cast<uint64_t>(device)));
    Rows rows(static_cast<size_t>(count));
    for (int64_t& row : rows) row = order.next();
    return rows;
  };
}

// Each device has its own mix of classes (Hsu, Qi and Brown, 2019), and draws from it with replacement.
Split dirichlet_draws(std::vector<Rows> classes, double alpha, int64_t count, RandomKey key) {
  return [classes = std::move(classes), alpha, count, key](int64_t device) {
    Random random(key.with(static_cast<uint64_t>(device)));
    const std::vector<double> bounds = dirichlet_bounds(classes.size(), alpha, random);
    Rows rows(static_cast<size_t>(count));
    for (int64_t& row : rows) {
      const auto chosen = std::ranges::upper_bound(bounds, random.uniform()) - bounds.begin();
      const Rows& members = classes[static_cast<size_t>(chosen)];
      row = members[random.below(members.size())];
    }
    return rows;
  };
}

}  // namespace

Result<Split> split_dataset(const Dataset& dataset, const SplitOptions& options, RandomKey key) {
  RP_CHECK(options.devices > 0 && options.alpha.value_or(1) > 0 &&
           options.examples_per_device.value_or(1) > 0);
  const int64_t examples = dataset.size();
  if (const std::optional<int64_t> count = options.examples_per_device) {
    if (*count > examples) {
      return invalid("each device is to draw ", *count, " examples, but ", dataset.name(), " has only ",
                     examples);
    }
    if (options.labels_per_device) return split_by_labels(dataset, options, key);
    if (!options.alpha) return iid_draws(examples, *count, key);
    return dirichlet_draws(RP_TRY(rows_by_class(dataset)), *options.alpha, *count, key);
  }
  if (options.devices > examples) {
    return invalid(options.devices, " devices cannot share the ", examples, " examples of ", dataset.name(),
                   "; use fewer, or set simulation.examples_per_device so that each draws its own");
  }
  if (options.labels_per_device) return split_by_labels(dataset, options, key);
  if (options.skew == Skew::kSizes) return size_partition(examples, options, key);
  if (options.alpha) return dirichlet_partition(dataset, options, key);
  return iid_partition(examples, options.devices, key);
}

}  // namespace redpoll
