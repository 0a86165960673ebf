#include "datasets/csv_roles.h"

#include <algorithm>

#include "datasets/description.h"

namespace redpoll {
namespace {

Result<std::optional<size_t>> find_device_column(const Columns& columns, const DataRequest& request) {
  if (request.options.device_column.empty()) return std::nullopt;
  const Result<size_t> found = columns.find(request.options.device_column).within("data.device_column");
  if (found.ok()) return *found;
  if (request.needs_devices()) return found.error();
  return std::nullopt;
}

// None, if the header has none of the model's names: the columns then go by their places.
Result<std::vector<size_t>> find_remembered(const Columns& columns, const std::vector<Feature>& remembered) {
  const auto is_here = [&](const Feature& feature) {
    return !feature.name.empty() && !columns.named(feature.name).empty();
  };
  std::vector<size_t> chosen;
  if (std::ranges::none_of(remembered, is_here)) return chosen;
  for (const Feature& feature : remembered) {
    const std::vector<size_t> found = columns.named(feature.name);
    const auto unused =
        std::ranges::find_if(found, [&](size_t one) { return std::ranges::count(chosen, one) == 0; });
    if (unused == found.end()) {
      return invalid("the model needs the training data's columns (", features_text(remembered),
                     "), but none is named ", quote(feature.name), "; data.features can name others");
    }
    chosen.push_back(*unused);
  }
  return chosen;
}

Result<std::vector<size_t>> choose_features(const Columns& columns, const Roles& roles,
                                            const DataOptions& options,
                                            const std::vector<Feature>& remembered) {
  std::vector<size_t> chosen;
  for (const std::string& wanted : options.features)
    chosen.push_back(RP_TRY(columns.find(wanted).within("data.features")));
  if (chosen.empty()) chosen = RP_TRY(find_remembered(columns, remembered));
  if (std::ranges::count(chosen, roles.label) > 0)
    return invalid(columns.describe(roles.label),
                   " is the label and a feature too; see data.label and data.features");
  if (!chosen.empty()) return chosen;
  // pandas and R write row numbers as a first column without a name.
  const bool numbered = !columns.names.empty() && columns.names[0].empty();
  for (size_t i = numbered ? 1 : 0; i < columns.count; ++i) {
    if (i != roles.label && i != roles.device) chosen.push_back(i);
  }
  if (chosen.empty()) return invalid("a table needs a column of features besides the label");
  return chosen;
}

Status mark_categories(const Columns& columns, const DataOptions& options, Roles& roles) {
  for (auto& [name, values] : listed_categories(options)) {
    const size_t column = RP_TRY(columns.find(name).within("data.categories"));
    const auto found = std::ranges::find(roles.features, column, &FeatureColumn::column);
    if (found == roles.features.end())
      return invalid("data.categories: ", columns.describe(column), " is not a feature");
    found->is_category = true;
    if (!values.empty()) found->feature.categories = std::move(values);
  }
  return {};
}

}  // namespace

Result<Roles> assign_roles(const Columns& columns, const DataRequest& request) {
  Roles roles;
  roles.device = RP_TRY(find_device_column(columns, request));
  roles.label = RP_TRY(columns.find_label(join(request.options.labels)));
  if (roles.label == columns.count)
    roles.label -= roles.device == columns.count - 1 && columns.count > 1 ? 2 : 1;
  if (roles.label == roles.device)
    return invalid(columns.describe(roles.label), " is the label and the device too; see data.label");

  const std::vector<Feature> remembered =
      request.model != nullptr ? request.model->data.features : std::vector<Feature>();
  const std::vector<size_t> chosen = RP_TRY(choose_features(columns, roles, request.options, remembered));
  for (const size_t column : chosen) {
    FeatureColumn entry{column, std::nullopt, {.name = columns.names.empty() ? "" : columns.names[column]}};
    if (remembered.size() == chosen.size()) {
      entry.feature.categories = remembered[roles.features.size()].categories;
      entry.is_category = !entry.feature.categories.empty();
    }
    roles.features.push_back(std::move(entry));
  }
  RP_TRY(mark_categories(columns, request.options, roles));
  return roles;
}

}  // namespace redpoll
