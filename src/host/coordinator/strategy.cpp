#include "host/coordinator/strategy.h"

#include <algorithm>

#include "device/update/fault.h"

namespace redpoll {
namespace {

Tensor change_of(const UpdatePart& part, const UpdateTotals& totals, double scale, const Tensor& now) {
  const DType dtype = part.kind == PartKind::kCounter ? DType::kInt64 : DType::kFloat32;
  Tensor change = part.kind == PartKind::kDifference ? Tensor(dtype, now.shape()) : Tensor(now.view(), dtype);
  size_t i = part.offset;
  if (part.kind == PartKind::kDifference) {
    const double factor = scale / totals.weight;
    for (float& number : change.as<float>()) number = static_cast<float>(totals.differences[i++] * factor);
  } else if (part.kind == PartKind::kValue) {
    for (float& number : change.as<float>()) {
      const double mean = totals.values[i++] / totals.weight;
      number = mean == number ? 0 : static_cast<float>(mean - number);  // a buffer may stay infinite
    }
  } else {
    for (int64_t& number : change.as<int64_t>()) number = totals.counters[i++] - number;
  }
  return change;
}

std::string_view shown(std::string_view name) {
  return name.starts_with(kExtraPrefix) ? name.substr(kExtraPrefix.size()) : name;
}

// Such as a negative variance.
Status check_buffer(UpdatePart part, const Tensor& given, const NamedTensors& before) {
  if (part.kind != PartKind::kValue) return {};
  const Tensor floats(given.view(), DType::kFloat32);
  part.offset = 0;
  const Update buffer{.values = {floats.as<float>().begin(), floats.as<float>().end()}, .examples = 1};
  const std::optional<UpdateFault> fault = find_fault(buffer, {.parts = {part}, .values = part.size}, before);
  if (!fault) return {};
  return invalid("aggregate gave a buffer that no device could train with: ", fault->detail,
                 ". Give only round.parameters, and the buffers get their mean");
}

Status replace(NamedTensors& weights, NamedTensor given, const UpdateLayout& layout) {
  const auto found = std::ranges::find(weights, given.name, &NamedTensor::name);
  const std::string name = quote(shown(given.name));
  if (found == weights.end()) {
    const char* where = given.name.starts_with(kExtraPrefix) ? "extras" : "weights";
    return invalid("aggregate gave ", name, ", which is not among the round's ", where);
  }
  Tensor& old = found->tensor;
  if (given.tensor.shape() != old.shape())
    return invalid("aggregate gave ", name, " the shape ", given.tensor.shape(), ", and not ", old.shape());
  if (given.tensor.dtype() != DType::kFloat32 && is_floating(given.tensor.dtype()))
    given.tensor = Tensor(given.tensor.view(), DType::kFloat32);
  if (given.tensor.dtype() == DType::kFloat32) {
    const bool may_be_infinite = old.dtype() == DType::kFloat32 && !all_below(old.as<float>(), INFINITY);
    if (has_diverged(given.tensor.as<float>(), may_be_infinite ? &old : nullptr))
      return invalid("aggregate gave ", name, " numbers that are not finite");
  }
  RP_TRY(check_buffer(layout.parts[static_cast<size_t>(found - weights.begin())], given.tensor, weights));
  old = given.tensor.dtype() == old.dtype() ? std::move(given.tensor)
                                            : Tensor(given.tensor.view(), old.dtype());
  return {};
}

}  // namespace

Status check_strategy_is_given(const Job& job, const Strategy* strategy) {
  if (job.strategy.name.empty() || strategy != nullptr) return {};
  return invalid(job.location_of("strategy.name"), " is ", quote(job.strategy.name),
                 ", which runs in Python: give that strategy to redpoll.simulate or redpoll.serve");
}

Status add_extras(const Strategy& strategy, Model& model, const UpdateLayout& layout) {
  if (!strategy.extras) return {};
  NamedTensors parameters;
  for (const UpdatePart& part : layout.parts) {
    if (part.kind == PartKind::kDifference)
      parameters.push_back({part.name, model.state[part.state_index].value});
  }
  const NamedTensors extras = RP_TRY(strategy.extras(parameters));
  for (const auto& [name, first] : extras) {
    Tensor floats(first.view(), DType::kFloat32);
    if (floats.size() == 0) return invalid("extras gave ", quote(name), " no numbers");
    if (has_diverged(floats.as<float>(), nullptr))
      return invalid("extras gave ", quote(name), " numbers that are not finite");
    add_shared_tensor(model, text(kExtraPrefix, name), std::move(floats));
  }
  return {};
}

size_t count_extras(const UpdateLayout& layout) {
  const auto is_extra = [](const UpdatePart& part) { return part.name.starts_with(kExtraPrefix); };
  const auto first = std::ranges::find_if(layout.parts, is_extra);
  return first == layout.parts.end() ? 0 : layout.differences - first->offset;
}

NamedTensors changes_in(const UpdateTotals& totals, double scale, const UpdateLayout& layout,
                        const NamedTensors& weights) {
  NamedTensors changes;
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    const UpdatePart& part = layout.parts[i];
    if (part.kind != PartKind::kServed)
      changes.push_back({part.name, change_of(part, totals, scale, weights[i].tensor)});
  }
  return changes;
}

ServerHook aggregation_by(const Strategy& strategy,
                          std::function<Result<std::vector<SingleUpdate>>()> updates) {
  return [&strategy, updates = std::move(updates)](ServerRound& round) -> Status {
    StrategyRound seen{.counts = round.counts,
                       .layout = round.layout,
                       .weights = round.weights,
                       .state = round.kept,
                       .mean = changes_in(round.totals, round.scale, round.layout, round.weights),
                       .updates = updates};
    NamedTensors next = RP_TRY(strategy.aggregate(seen));
    const auto is_left_out = [&](const UpdatePart& part) { return find_tensor(next, part.name) == nullptr; };
    const auto is_needed = [&](const UpdatePart& part) {
      return part.kind == PartKind::kDifference && !part.is_shared() && is_left_out(part);
    };
    const auto lacking = std::ranges::find_if(round.layout.parts, is_needed);
    if (std::ranges::any_of(round.layout.parts, is_left_out)) RP_TRY(AverageStep()(round));
    for (NamedTensor& given : next) RP_TRY(replace(round.weights, std::move(given), round.layout));
    if (lacking != round.layout.parts.end()) return invalid("aggregate gave no ", quote(lacking->name));
    return {};
  };
}

}  // namespace redpoll
