#include "host/readers/tables/csv_roles.h"

#include <algorithm>

#include "device/data/gap_marks.h"
#include "host/readers/description.h"

namespace redpoll {
namespace {

using Indices = std::vector<size_t>;

class RoleChooser {
 public:
  RoleChooser(const Columns& columns, const DataRequest& request)
      : columns_(columns),
        request_(request),
        options_(request.options),
        known_(request.known()),
        inputs_(data_inputs_of(request.model)),
        is_set_aside_(columns.count) {}

  Result<Roles> choose() {
    RP_TRY(set_columns_aside());
    RP_TRY(find_named_features());
    const Indices labels = RP_TRY(find_labels());
    if (chosen_.empty()) RP_TRY(take_the_rest(labels));
    if (!request_.for_prediction) {
      RP_TRY(check_labels(labels));
      if (request_.takes_targets()) roles_.labels = labels;
    }
    RP_TRY(describe_features());
    return std::move(roles_);
  }

 private:
  bool has_header() const { return !columns_.names.empty(); }

  // The columns that are not set aside, nor among these.
  Indices other_than(const Indices& taken) const {
    std::vector<bool> is_taken = is_set_aside_;
    for (const size_t column : taken) is_taken[column] = true;
    Indices rest;
    for (size_t column = 0; column < columns_.count; ++column) {
      if (!is_taken[column]) rest.push_back(column);
    }
    return rest;
  }

  // The job's training data must have a column that a key names; a device's own need not.
  Result<std::optional<size_t>> find_if_here(const std::string& name, const char* key) const {
    const Result<size_t> found = columns_.find(name).within(key);
    if (found.ok()) return *found;
    if (request_.needs_named_columns()) return found.error();
    return std::nullopt;
  }

  Status set_columns_aside() {
    if (!options_.device_column.empty())
      roles_.device = RP_TRY(find_if_here(options_.device_column, "data.device_column"));
    if (roles_.device) is_set_aside_[*roles_.device] = true;
    for (const std::string& name : options_.exclude) {
      if (const auto column = RP_TRY(find_if_here(name, "data.exclude"))) excluded_.push_back(*column);
    }
    for (const size_t column : excluded_) is_set_aside_[column] = true;
    std::fill_n(is_set_aside_.rbegin(), columns_.index_columns, true);
    // pandas and R write row numbers as a first column without a name, which pandas then calls this.
    for (size_t i = 0; has_header() && i < columns_.count; ++i) {
      if (!columns_.names[i].empty() &&
          (options_.is_format_1 || !columns_.names[i].starts_with("Unnamed: 0")))
        break;
      is_set_aside_[i] = true;
    }
    return {};
  }

  // The index in `names` of each feature of the model, up to the first that is missing.
  Indices find_remembered(std::span<const std::string> names) const {
    Indices found;
    for (const std::optional<size_t>& index : match_names(names_of(known_.features), names)) {
      if (!index) break;
      found.push_back(*index);
    }
    return found;
  }

  Status find_listed_features() {
    std::vector<std::string> names;
    for (const std::string& wanted : options_.features) {
      const size_t column = RP_TRY(columns_.find(wanted).within("data.features"));
      if (std::ranges::count(excluded_, column) > 0) continue;
      chosen_.push_back(column);
      names.push_back(has_header() ? columns_.names[column] : "");
    }
    // The model's own columns keep its order. Others stand in for them, one by one.
    const Indices order = have_names(known_.features) ? find_remembered(names) : Indices();
    if (order.size() != chosen_.size()) return {};
    const Indices listed = chosen_;
    std::ranges::transform(order, chosen_.begin(), [&](size_t index) { return listed[index]; });
    return {};
  }

  // A single input that no column is named for takes those that are left, once the labels are known.
  Status find_columns_of_inputs() {
    for (const BatchInput& input : inputs_) {
      Indices& own = of_inputs_.emplace_back(columns_named_for(input.input->name, columns_.names));
      std::erase_if(own, [&](size_t column) { return std::ranges::count(excluded_, column) > 0; });
    }
    if (std::ranges::count(of_inputs_, Indices()) < 2) return {};
    std::vector<std::string> names;
    for (const BatchInput& input : inputs_) names.push_back(input.input->name);
    return invalid("the model has the inputs ", some_of(names),
                   ", but no columns of those names; list their columns in that order in data.features");
  }

  Status find_named_features() {
    // A statistics job's model has the listed ones, and the label too.
    if (!options_.features.empty() && !is_for_statistics(request_.model)) return find_listed_features();
    if (!has_header()) return {};
    if (known_.features.empty() && inputs_.size() > 1) return find_columns_of_inputs();
    if (!have_names(known_.features)) return {};
    chosen_ = find_remembered(columns_.names);
    for (const size_t column : excluded_) {
      if (std::ranges::count(chosen_, column) > 0)
        return invalid("data.exclude: the model was trained with ", columns_.describe(column),
                       ", and needs it");
    }
    if (chosen_.size() == known_.features.size()) return {};
    return invalid("the model needs the training data's columns (", features_text(known_.features),
                   "), but none is named ", quote(known_.features[chosen_.size()].name),
                   "; data.features can name others");
  }

  Result<Indices> find_stated_labels(std::vector<std::string> names) const {
    // A command line writes a list with commas, and a column's name may have one too.
    for (const char* comma : {",", ", "}) {
      if (!columns_.named(join(names, comma)).empty()) names = {join(names, comma)};
    }
    if (names.size() == 1 && columns_.named(names[0]).empty()) {
      CsvRow row;
      const std::string listed = names[0];
      if (RP_TRY(CsvRows(listed, ',').next(row))) names.assign(row.cells.begin(), row.cells.end());
    }
    Indices found;
    for (const std::string& name : names) found.push_back(RP_TRY(columns_.find(name).within("the label")));
    return found;
  }

  // The values that a table without its labels would have.
  std::optional<size_t> unlabelled_width() const {
    if (!known_.features.empty()) return known_.features.size();
    int64_t width = 0;
    for (const BatchInput& input : inputs_) {
      if (!example_width(input)) return std::nullopt;
      width += *example_width(input);
    }
    return static_cast<size_t>(width);
  }

  Result<Indices> find_labels() const {
    const bool are_needed = request_.reads_labels();
    if (!are_needed && (!chosen_.empty() || other_than({}).size() == unlabelled_width())) return Indices();
    if (!options_.labels.empty()) return find_stated_labels(options_.labels);
    Indices features = chosen_;
    for (const Indices& own : of_inputs_) features.insert(features.end(), own.begin(), own.end());
    const Indices rest = other_than(features);
    const auto is_free = [&](size_t column) { return std::ranges::count(rest, column) > 0; };
    Result<Indices> remembered = find_stated_labels(known_.labels);
    if (!known_.labels.empty() && remembered.ok() && std::ranges::all_of(*remembered, is_free))
      return remembered;
    if (const size_t usual = RP_TRY(columns_.find_usual_label()); is_free(usual)) return Indices{usual};
    if (!request_.takes_targets()) return Indices();

    if (rest.empty()) {
      if (!are_needed) return Indices();
      return invalid("no column is left for the label",
                     known_.labels.empty() ? "" : ", which the model knows as " + some_of(known_.labels));
    }
    // Where the features are known by name, a further column is as likely to be anything else.
    const bool takes_the_rest = features.empty() || std::ranges::count(of_inputs_, Indices()) > 0;
    const bool is_last = rest.back() == other_than({}).back() &&
                         (takes_the_rest || (!options_.features.empty() && known_.labels.empty()));
    if (!are_needed || rest.size() == 1 || is_last) {
      const size_t count = std::min(std::max<size_t>(known_.labels.size(), 1), rest.size());
      return Indices(rest.end() - static_cast<ptrdiff_t>(count), rest.end());
    }
    return invalid("the label could be ", columns_.describe(rest.end()[-2]), " or ",
                   columns_.describe(rest.back()),
                   known_.labels.empty() ? "" : ", since none is named " + some_of(known_.labels),
                   "; name it with --label or data.label");
  }

  Status take_the_rest(const Indices& labels) {
    if (!of_inputs_.empty()) {
      Indices taken = labels;
      for (Indices& own : of_inputs_) {
        std::erase_if(own, [&](size_t column) { return std::ranges::count(labels, column) > 0; });
        taken.insert(taken.end(), own.begin(), own.end());
      }
      for (size_t input = 0; input < of_inputs_.size(); ++input) {
        Indices& own = of_inputs_[input];
        if (own.empty()) own = other_than(taken);
        if (own.empty())
          return invalid("no column is left for the input ", quote(inputs_[input].input->name));
        chosen_.insert(chosen_.end(), own.begin(), own.end());
        taken.insert(taken.end(), own.begin(), own.end());
      }
      return {};
    }
    chosen_ = other_than(labels);
    if (chosen_.empty()) return invalid("a table needs a column of features besides the label");
    if (known_.features.empty()) return {};
    Indices numbered;
    for (const Feature& feature : known_.features) {
      const auto column = static_cast<size_t>(feature.column - 1);
      if (std::ranges::binary_search(chosen_, column)) numbered.push_back(column);
    }
    if (!has_header() && numbered.size() == known_.features.size() && columns_.count > numbered.size())
      chosen_ = numbered;
    if (chosen_.size() == known_.features.size()) return {};
    return invalid("the model needs the training data's ", known_.features.size(), " columns (",
                   features_text(known_.features), "), but there are ", chosen_.size(),
                   labels.empty() ? "" : " besides the label", "; data.features can name them");
  }

  Status check_labels(const Indices& labels) const {
    // An autoencoder's labels are all its features.
    if (labels.size() > 1 && labels == chosen_) return {};
    for (const size_t label : labels) {
      const std::string column = columns_.describe(label);
      if (label == roles_.device) return invalid(column, " is the label and the device too; see data.label");
      if (std::ranges::count(excluded_, label) > 0)
        return invalid(column, " is the label, and in data.exclude too");
      if (std::ranges::count(chosen_, label) > 0)
        return invalid(column, " is the label and a feature too; see data.label and data.features");
    }
    return {};
  }

  Status describe_features() {
    const bool is_known = known_.features.size() == chosen_.size();
    std::vector<Feature> features = is_known ? known_.features : std::vector<Feature>(chosen_.size());
    for (size_t i = 0; i < chosen_.size(); ++i) {
      if (has_header()) features[i].name = columns_.names[chosen_[i]];
      if (has_header() || !is_known)
        features[i].column = has_header() ? 0 : static_cast<int64_t>(chosen_[i] + 1);
    }
    for (size_t input = 0, next = 0; input < of_inputs_.size(); ++input) {
      for (size_t i = 0; i < of_inputs_[input].size(); ++i) features[next++].input = input;
    }
    if (!is_known && of_inputs_.empty() && request_.model != nullptr)
      RP_TRY(assign_inputs_in_order(features, *request_.model).within("data.features"));

    const auto index_of = [&](const std::string& name) -> Result<size_t> {
      const size_t column = RP_TRY(columns_.find(name));
      const auto found = std::ranges::find(chosen_, column);
      if (found == chosen_.end()) return invalid(columns_.describe(column), " is not a feature");
      return static_cast<size_t>(found - chosen_.begin());
    };
    const std::vector<Feature> unstated = features;
    RP_TRY(take_stated_kinds(features, options_, index_of));
    for (size_t i = 0; i < chosen_.size(); ++i) {
      // A range in the job gives a time its scale.
      const bool has_scale = (is_known && unstated[i].kind == features[i].kind) || features[i].unit != 1;
      if (!is_known && features[i].kind == FeatureKind::kNumber) roles_.undecided.push_back(i);
      roles_.features.push_back(
          {.column = chosen_[i], .feature = std::move(features[i]), .has_scale = has_scale});
    }
    return {};
  }

  const Columns& columns_;
  const DataRequest& request_;
  const DataOptions& options_;
  const DataDescription& known_;
  std::vector<BatchInput> inputs_;

  std::vector<bool> is_set_aside_;  // neither a feature nor a label, unless something names it
  Indices excluded_;
  Indices chosen_;                  // the features, in the model's order
  std::vector<Indices> of_inputs_;  // of each input, where the inputs' names choose the features
  Roles roles_;
};

}  // namespace

Result<Roles> assign_roles(const Columns& columns, const DataRequest& request) {
  return RoleChooser(columns, request).choose();
}

}  // namespace redpoll
