// The JSON of the LEAF benchmark: {"user_data": {"USER": {"x": [...], "y": [...]}, ...}, ...}
#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "host/charset/text_encoding.h"
#include "host/readers/formats.h"

namespace redpoll {
namespace {

using Element = simdjson::dom::element;

// The x or the y of all examples.
class LeafColumn {
 public:
  explicit LeafColumn(Classes& classes) : classes_(classes) {}

  Status add(Element example, bool as_characters) {
    shape_.clear();
    const size_t before = numbers_.size();
    std::string_view string;
    const bool is_text = example.get(string) == simdjson::SUCCESS;
    if (!is_text) {
      RP_TRY(add_numbers(example, 0));
    } else if (as_characters) {
      RP_TRY(add_characters(string));
    } else {
      numbers_.push_back(static_cast<float>(RP_TRY(classes_.label_of(string))));
    }
    if (rows_++ == 0) {
      first_shape_ = shape_;
      has_names_ = is_text;
    }
    if (is_text != has_names_) return invalid("it mixes texts and numbers");
    if (std::cmp_not_equal(numbers_.size() - before, element_count(shape_)))
      return invalid("it has numbers and lists side by side");
    if (shape_ != first_shape_)
      return invalid("it has shape ", shape_, ", but the first example has ", first_shape_);
    if (numbers_.size() * sizeof(float) > kMaxDataBytes) return data_too_large();
    return {};
  }

  bool empty() const { return rows_ == 0; }
  bool has_names() const { return has_names_; }

  Tensor tensor(bool prefers_integers) const {
    const Shape shape = batch_shape(first_shape_, rows_);
    const bool whole =
        prefers_integers && std::ranges::all_of(numbers_, [](float one) { return one == std::floor(one); });
    return {{DType::kFloat32, shape, numbers_.data()}, has_names_ || whole ? DType::kInt64 : DType::kFloat32};
  }

 private:
  Status add_numbers(Element value, size_t depth) {
    simdjson::dom::array items;
    if (value.get(items) != simdjson::SUCCESS) {
      double number = 0;
      if (value.get(number) != simdjson::SUCCESS)
        return invalid("it is not numbers. Words and names of images must first be turned into numbers");
      numbers_.push_back(static_cast<float>(number));
      return {};
    }
    if (depth + 1 == kMaxRank) return invalid("its lists are nested more than ", depth, " deep");
    const auto size = static_cast<int64_t>(items.size());
    if (depth == shape_.size()) shape_.push_back(size);
    if (shape_[depth] != size || size == 0) return invalid("its lists are empty, or differ in length");
    for (const Element item : items) RP_TRY(add_numbers(item, depth + 1));
    return {};
  }

  Status add_characters(std::string_view string) {
    shape_ = {0};
    while (!string.empty()) {
      size_t length = 1;
      while (length < string.size() && (static_cast<uint8_t>(string[length]) & 0xC0U) == 0x80U) ++length;
      numbers_.push_back(static_cast<float>(RP_TRY(classes_.label_of(string.substr(0, length)))));
      string.remove_prefix(length);
      ++shape_[0];
    }
    return {};
  }

  Classes& classes_;
  std::vector<float> numbers_;  // exact for the number of any class
  int64_t rows_ = 0;
  Shape shape_;  // of the current example
  Shape first_shape_;
  bool has_names_ = false;
};

class LeafReader {
 public:
  explicit LeafReader(const DataRequest& request)
      : classes_(request.classes()), inputs_(classes_), labels_(classes_) {}

  Status read(std::string encoded) {
    const std::string content = RP_TRY(decode_text(std::move(encoded)));
    Element root;
    if (const simdjson::error_code failure = parser_.parse(content).get(root))
      return invalid("damaged, or not JSON: ", simdjson::error_message(failure));
    simdjson::dom::object users;
    if (root["user_data"].get(users) != simdjson::SUCCESS)
      return invalid("this JSON is not LEAF's: it has no table \"user_data\"");
    for (const auto [user, examples] : users) RP_TRY(read_user(user, examples).within("user ", quote(user)));
    return {};
  }

  Result<LoadedData> finish(const std::string& name) {
    if (inputs_.empty()) return invalid(name, ": there are no examples");
    LoadedData data{.format = DataFormat::kLeaf, .labels = "each user's \"y\"", .has_own_order = true};
    Examples examples{.name = name};
    examples.data.push_back({inputs_.tensor(false)});
    examples.targets.push_back({labels_.tensor(true)});
    std::vector<std::span<int64_t>> named;
    if (inputs_.has_names()) named.push_back(examples.data[0].values.as<int64_t>());
    if (labels_.has_names()) named.push_back(examples.targets[0].values.as<int64_t>());
    // Each gets a copy of the classes, since `finish` sorts them and can renumber only once.
    for (const std::span<int64_t> numbers : named) data.classes = Classes(classes_).finish(numbers);
    data.dataset = RP_TRY(dataset_in_memory(std::move(examples)));
    data.owners = std::move(owners_).finish();
    return data;
  }

 private:
  Status read_user(std::string_view user, Element examples) {
    simdjson::dom::array x;
    simdjson::dom::array y;
    if (examples["x"].get(x) != simdjson::SUCCESS || examples["y"].get(y) != simdjson::SUCCESS)
      return invalid(R"(it needs the lists "x" and "y")");
    if (x.size() != y.size()) return invalid("it has ", x.size(), " of x, but ", y.size(), " of y");
    for (int64_t row = 0; const Element example : x) {
      RP_TRY(inputs_.add(example, true).within("x[", row++, "]"));
      owners_.add(user);
    }
    for (int64_t row = 0; const Element label : y) {
      // A label that is as long as its text has the next character at each position.
      RP_TRY(labels_.add(label, inputs_.has_names()).within("y[", row++, "]"));
    }
    return {};
  }

  simdjson::dom::parser parser_;
  Classes classes_;
  LeafColumn inputs_;
  LeafColumn labels_;
  OwnersBuilder owners_;
};

}  // namespace

Result<LoadedData> read_leaf(const std::vector<std::string>& paths, const std::string& name,
                             const DataRequest& request) {
  LeafReader reader(request);
  for (const std::string& path : paths) {
    InputFile file = RP_TRY(InputFile::open(path));
    RP_TRY(reader.read(RP_TRY(file.read_rest())).within(path));
  }
  return reader.finish(name);
}

Result<LoadedData> read_leaf(InputFile& file, const DataRequest& request) {
  LeafReader reader(request);
  RP_TRY(reader.read(RP_TRY(file.read_rest())).within(file.path()));
  return reader.finish(file.path());
}

}  // namespace redpoll
