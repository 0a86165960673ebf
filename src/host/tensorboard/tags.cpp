#include "host/tensorboard/tags.h"

#include <algorithm>
#include <iterator>

namespace redpoll {
namespace {

std::vector<Scalar> scalars_under(std::string_view prefix, const Tree::Table& metrics) {
  std::vector<Scalar> scalars;
  for (const auto& [name, value] : metrics) {
    if (const std::optional<double> number = value.number()) scalars.push_back({text(prefix, name), *number});
    if (const auto* ends = value.as<Tree::Table>())
      std::ranges::move(scalars_under(text(prefix, name, "/"), *ends), std::back_inserter(scalars));
  }
  return scalars;
}

}  // namespace

std::vector<Scalar> scalars_of_training(int64_t updates, double staleness, std::optional<double> loss) {
  return scalars_under("train/", {{"updates", updates}, {"staleness", staleness}, {"loss", loss}});
}

std::vector<Scalar> scalars_of_evaluation(const Tree::Table& metrics) {
  return scalars_under("evaluation/", metrics);
}

std::vector<Scalar> scalars_of_devices(const Tree::Table& metrics, int64_t scoring_devices) {
  std::vector<Scalar> scalars = scalars_under("devices/", metrics);
  scalars.push_back({"devices/scoring", static_cast<double>(scoring_devices)});
  return scalars;
}

}  // namespace redpoll
