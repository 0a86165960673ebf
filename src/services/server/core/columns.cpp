#include "services/server/core/columns.h"

#include "device/data/tables/table_inputs.h"
#include "device/data/tables/unicode.h"

namespace redpoll {
namespace {

constexpr std::string_view kColumnsNote = "columns";

// A device gives a time one of a few fixed origins and units, so those tell nothing of its rows.
Tree::Table proposed_part(const Tree& feature) {
  Tree::Table part;
  for (const char* key : {"name", "kind", "input", "origin", "unit"}) {
    if (const Tree* value = feature.find(key)) part.emplace_back(key, *value);
  }
  return part;
}

Result<Tree> with_listed_categories(const Tree& feature, const DataOptions& job) {
  const auto* name = feature.find_as<std::string>("name");
  const auto* kind = feature.find_as<std::string>("kind");
  if (name == nullptr) return invalid("each feature needs a name");
  Tree::Table part = proposed_part(feature);
  if (kind == nullptr || *kind != "category") return Tree(std::move(part));
  for (const auto& [column, categories] : listed_columns(job.categories)) {
    if (categories.empty() || folded(column) != folded(*name)) continue;
    part.emplace_back("categories", categories);
    return Tree(std::move(part));
  }
  return unsupported("the job's data.categories lists no values under the name ", quote(*name));
}

}  // namespace

std::string proposal_of(const DataDescription& columns) {
  const Tree whole = tree_of(columns);
  const auto* features = whole.find_as<Tree::List>("features");
  if (features == nullptr) return "{}";
  Tree::List parts;
  for (const Tree& feature : *features) parts.emplace_back(proposed_part(feature));
  return to_json(Tree::Table{{"features", std::move(parts)}, {"labels", columns.labels}});
}

Result<DataDescription> read_proposal(std::string_view json, const DataOptions& job) {
  const Tree proposal = RP_TRY(parse_json(json, kMaxColumnsBytes));
  if (proposal.as<Tree::Table>() == nullptr) return invalid("the proposal should be an object");
  if (proposal.find("features") == nullptr) return DataDescription();
  const auto* proposed = proposal.find_as<Tree::List>("features");
  if (proposed == nullptr) return invalid("features should be a list");
  Tree::List features;
  size_t bytes = 0;
  for (const Tree& feature : *proposed) {
    features.push_back(RP_TRY(with_listed_categories(feature, job)));
    bytes += to_json(features.back()).size();
    if (bytes > kMaxColumnsBytes) return invalid("the columns take more than ", kMaxColumnsBytes, " bytes");
  }
  const Tree* labels = proposal.find("labels");
  const DataDescription columns = RP_TRY(description_from(Tree::Table{
      {"features", std::move(features)}, {"labels", labels != nullptr ? *labels : Tree::List()}}));
  // What is kept must be read again.
  return read_columns(to_json(tree_of(columns)));
}

Status check_columns_fit(const DataDescription& columns, const Model& model) {
  const std::vector<BatchInput> inputs = data_inputs(model);
  for (const Feature& feature : columns.features) {
    if (feature.input >= inputs.size()) return unsupported("the model has no input ", feature.input);
  }
  if (!model.data.transforms.empty()) return {};  // they may change the number of values
  std::vector<int64_t> values(inputs.size());
  const std::vector<FeatureSlice> slices = feature_slices(columns.features, &model);
  for (size_t i = 0; i < slices.size(); ++i) values[columns.features[i].input] += slices[i].width;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<int64_t> width = example_width(inputs[i]);
    if (width ? values[i] == *width : values[i] > 0) continue;
    return unsupported("the features give ", values[i], " values to the model's input ",
                       quote(inputs[i].input->name), ", which takes ", width ? text(*width) : "some");
  }
  return {};
}

Result<DataDescription> read_columns(std::string_view json) {
  DataDescription read = RP_TRY(description_from(RP_TRY(parse_json(json, kMaxColumnsBytes))));
  return DataDescription{.features = std::move(read.features), .labels = std::move(read.labels)};
}

Result<DataDescription> kept_columns(const JobStore& store) {
  Result<DataDescription> columns = read_columns(store.note(kColumnsNote).value_or("{}"));
  if (columns.ok()) return columns;
  return Error{ErrorKind::kIo, "the job's stored columns are damaged: " + columns.error().message};
}

Result<DataDescription> keep_first_columns(const Transaction& transaction, JobStore& store,
                                           const DataDescription& columns) {
  if (store.note(kColumnsNote)) return kept_columns(store);
  store.put_note(transaction, kColumnsNote, to_json(tree_of(columns)));
  return columns;
}

void give_columns(Model& model, const DataDescription& columns) {
  if (columns.features.empty()) return;
  model.data.features = columns.features;
  model.data.labels = columns.labels;
}

}  // namespace redpoll
