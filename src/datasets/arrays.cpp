#include "datasets/arrays.h"

#include <algorithm>
#include <span>

#include "datasets/names.h"

namespace redpoll {
namespace {

using Words = std::vector<std::string>;
using Arrays = std::vector<const NamedArray*>;

constexpr std::string_view kInputWords[] = {"x",    "xs",       "image", "images",
                                            "data", "features", "input", "inputs"};
constexpr std::string_view kLabelWords[] = {"y", "ys", "label", "labels", "target", "targets"};
constexpr std::string_view kPartWords[] = {"train", "test", "val", "valid", "validation"};

// "X_train" gives "train" and "x".
Words words_in(std::string_view name) {
  Words words(1);
  for (const char letter : lowered(name)) {
    if (std::string_view("_-. ").find(letter) == std::string_view::npos) {
      words.back() += letter;
    } else {
      words.emplace_back();
    }
  }
  std::ranges::sort(words);
  return words;
}

Words without(std::span<const std::string_view> unwanted, Words words) {
  std::erase_if(words, [&](const std::string& word) { return std::ranges::count(unwanted, word) > 0; });
  return words;
}

bool has_any(std::span<const std::string_view> wanted, const std::string& name) {
  const Words words = words_in(name);
  return without(wanted, words).size() < words.size();
}

class Chooser {
 public:
  Chooser(const ArraySource& source, const DataRequest& request) : source_(source), request_(request) {}

  Result<Arrays> inputs() const {
    if (!source_.input.empty()) return where([&](const std::string& name) { return name == source_.input; });
    Arrays chosen;
    for (const std::string& wanted : request_.options.features)
      chosen.push_back(RP_TRY(named(wanted, "data.features")));
    if (chosen.empty() && request_.model != nullptr) chosen = named_as(data_inputs(*request_.model));
    if (!chosen.empty()) return chosen;
    const auto is_free = [&](const std::string& name) {
      return !has_any(kLabelWords, name) && std::ranges::count(request_.options.labels, name) == 0 &&
             name != request_.options.device_column;
    };
    chosen = where([&](const std::string& name) {
      return is_free(name) && (has_any(kInputWords, name) || name == "arr_0");
    });
    chosen = in_part(chosen.empty() ? where(is_free) : chosen);
    if (chosen.size() == 1) return chosen;
    return invalid("it is not clear which of its arrays (", listed(), ") is the input for ",
                   quote(request_.part), "; name it in data.features");
  }

  Result<Arrays> targets(const Arrays& inputs) const {
    if (!request_.options.labels.empty())
      return Arrays{RP_TRY(named(request_.options.labels[0], "the label"))};
    if (request_.model != nullptr && has_loss(*request_.model)) {
      const std::vector<BatchInput> wanted = target_inputs(*request_.model);
      if (wanted.size() != 1) return named_as(wanted);
    }
    const Words rest = without(kInputWords, words_in(inputs[0]->name));
    Arrays chosen = where([&](const std::string& name) {
      return has_any(kLabelWords, name) && without(kInputWords, without(kLabelWords, words_in(name))) == rest;
    });
    std::erase(chosen, inputs[0]);
    if (chosen.empty() && !has_any(kPartWords, inputs[0]->name)) {
      chosen = where([&](const std::string& name) {
        const bool is_second = name == "arr_1" && inputs[0]->name == "arr_0";
        return is_second || (has_any(kLabelWords, name) && without(kLabelWords, words_in(name)).empty());
      });
      std::erase(chosen, inputs[0]);
    }
    if (chosen.size() == 1 || (chosen.empty() && request_.labels_optional)) return chosen;
    return invalid("it is not clear which array holds the labels of ", quote(inputs[0]->name), " (there are ",
                   listed(), "); name it with --label or data.label");
  }

  // "y" and "y_train" both find "y_test" in the part "test".
  Result<const NamedArray*> named(std::string wanted, const char* key) const {
    if (wanted.ends_with(".npy")) wanted.resize(wanted.rfind('.'));
    const Words words = without(kPartWords, words_in(wanted));
    const Arrays alike =
        in_part(where([&](const std::string& name) { return without(kPartWords, words_in(name)) == words; }));
    if (alike.size() == 1) return alike[0];
    const Arrays exact = where([&](const std::string& name) { return name == wanted; });
    if (!exact.empty()) return exact[0];
    return invalid(key, ": there is no array ", quote(wanted), ", but only ", listed());
  }

 private:
  template <class Test>
  Arrays where(const Test& suits) const {
    Arrays found;
    for (const NamedArray& array : source_.arrays) {
      if (suits(array.name)) found.push_back(&array);
    }
    return found;
  }

  // Validation data stands in for test data.
  Arrays in_part(const Arrays& all) const {
    if (all.size() < 2) return all;
    const std::span<const std::string_view> words = kPartWords;
    const bool is_training =
        has_any(words, source_.input) ? has_any(words.first(1), source_.input) : request_.part == "train";
    const auto tried = is_training ? words.first(1) : words.subspan(1);
    for (const std::string_view& word : tried) {
      Arrays found = all;
      std::erase_if(found, [&](const NamedArray* array) { return !has_any({&word, 1}, array->name); });
      if (!found.empty()) return found;
    }
    return all;
  }

  // All of them, or none.
  Arrays named_as(const std::vector<BatchInput>& wanted) const {
    Arrays found;
    for (const BatchInput& one : wanted) {
      const Result<const NamedArray*> array = named(one.input->name, "");
      if (!array.ok()) return {};
      found.push_back(*array);
    }
    return found;
  }

  std::string listed() const {
    Words names;
    for (const NamedArray& array : source_.arrays) names.push_back(array.name);
    return some_of(names);
  }

  const ArraySource& source_;
  const DataRequest& request_;
};

// Keras and image libraries save [examples, height, width, channels].
void put_channels_first(StoredArray& array, const Model& model) {
  const std::vector<BatchInput> inputs = data_inputs(model);
  if (array.shape.size() != 4 || inputs.empty() || inputs[0].input->spec.shape.size() != 4) return;
  const Size& channels = inputs[0].input->spec.shape[1];
  if (!channels.is_fixed() || array.shape[1] == channels.constant || array.shape[3] != channels.constant)
    return;
  std::ranges::rotate(array.shape.begin() + 1, array.shape.end() - 1, array.shape.end());
  std::ranges::rotate(array.strides.begin() + 1, array.strides.end() - 1, array.strides.end());
}

bool has_one_each(const StoredArray& array) {
  return !array.shape.empty() &&
         std::ranges::count(array.shape.begin() + 1, array.shape.end(), 1) + 1 == std::ssize(array.shape);
}

Status number_classes(StoredArray& labels, const DataRequest& request, LoadedData& data) {
  ClassNames classes(request);
  if (!has_one_each(labels) || (labels.letter_width == 0 && !classes.has_numbers())) return {};
  Tensor numbers(DType::kInt64, {labels.shape[0]});
  for (int64_t row = 0; int64_t & number : numbers.as<int64_t>()) {
    number = RP_TRY(classes.label_of(labels.name_at(row)).within(labels.name, "[", row, "]"));
    ++row;
  }
  data.classes = classes.finish(numbers.as<int64_t>());
  labels = array_of(labels.name, std::move(numbers));
  return {};
}

Result<Owners> owners_in(const StoredArray& array, int64_t examples) {
  if (!has_one_each(array) || array.shape[0] != examples)
    return invalid(array.name, " should name a device for each of the ", examples,
                   " examples, but has shape ", array.shape);
  Names devices;
  std::vector<int32_t> of_row;
  for (int64_t row = 0; row < examples; ++row) of_row.push_back(*devices.number_of(array.name_at(row)));
  return owners_from(std::move(devices), std::move(of_row));
}

}  // namespace

Status check_part(const std::string& name, const DataRequest& request) {
  const std::span<const std::string_view> words = kPartWords;
  if (!request.names_part || has_any(request.part == "train" ? words.first(1) : words.subspan(1), name))
    return {};
  return Error{ErrorKind::kNotFound, text("it has no part ", quote(request.part))};
}

Result<LoadedData> examples_in(const ArraySource& source, const DataRequest& request) {
  const Chooser chooser(source, request);
  const Arrays input_names = RP_TRY(chooser.inputs().within(source.path));
  RP_TRY(check_part(input_names[0]->name, request).within(source.path));
  const Arrays target_names = RP_TRY(chooser.targets(input_names).within(source.path));
  LoadedData data{.format = source.format};
  std::vector<StoredArray> inputs;
  std::vector<StoredArray> targets;
  for (const NamedArray* array : input_names) {
    inputs.push_back(RP_TRY(array->open()));
    data.facts.emplace_back("input", text("the array ", quote(array->name)));
  }
  for (const NamedArray* array : target_names) targets.push_back(RP_TRY(array->open()));
  if (request.model != nullptr) put_channels_first(inputs[0], *request.model);
  if (!targets.empty()) {
    data.labels = text("the array ", quote(target_names[0]->name));
    RP_TRY(number_classes(targets[0], request, data));
  }
  data.dataset = RP_TRY(dataset_of_arrays(source.path, std::move(inputs), std::move(targets)));
  if (request.options.device_column.empty()) return data;
  const Result<const NamedArray*> devices =
      chooser.named(request.options.device_column, "data.device_column");
  if (!devices.ok() && request.needs_devices()) return devices.error().within(source.path);
  if (devices.ok()) data.owners = RP_TRY(owners_in(RP_TRY((*devices)->open()), data.dataset->size()));
  return data;
}

}  // namespace redpoll
