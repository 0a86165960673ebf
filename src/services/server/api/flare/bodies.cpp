#include "services/server/api/flare/bodies.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "services/http/message.h"
#include "services/server/api/flare/decimal.h"
#include "services/server/core/flare_model.h"

namespace redpoll::flare {
namespace {

namespace json = simdjson::ondemand;

static_assert(http::kBodyPadding >= simdjson::SIMDJSON_PADDING);

// Calls `visit` with each key and value of the body's object. simdjson converts only the values that are
// read.
template <class Visitor>
Status for_each_member(ByteView body, const Visitor& visit) {
  constexpr size_t kMaxForKeptParser = 4 << 20;  // a parser's memory is several times its longest text
  thread_local json::parser kept;
  json::parser once;
  if (body.empty()) return invalid("the body should be a JSON object, but is empty");
  try {
    json::parser& parser = body.size() <= kMaxForKeptParser ? kept : once;
    json::document document = parser.iterate(as_text(body), body.size() + http::kBodyPadding);
    for (json::field member : document.get_object()) {
      const std::string_view key = member.unescaped_key();
      visit(key, member.value());
    }
    if (document.current_location().error() != simdjson::OUT_OF_BOUNDS)
      return invalid("the body has more after its JSON object");
  } catch (const simdjson::simdjson_error& error) {
    return invalid("the body is not a JSON object: ", error.what());
  }
  return {};
}

// The same for a value within the body. False if it is no object.
template <class Visitor>
bool for_each_member(json::value value, const Visitor& visit) {
  if (!value.raw_json_token().starts_with('{')) return false;
  for (json::field member : value.get_object()) {
    const std::string_view key = member.unescaped_key();
    visit(key, member.value());
  }
  return true;
}

// Empty for anything but a string.
std::string_view string_in(json::value value) {
  if (!value.raw_json_token().starts_with('"')) return {};
  return value.get_string();
}

// Reads a number, or lists of them nested to any shape, straight into `out`.
template <class T>
class NestedNumbers {
 public:
  explicit NestedNumbers(std::span<T> out) : out_(out) {}

  /// Numbers past the end of `out` are only counted.
  Result<Shape> read(json::value value) && {
    if (!read_item(value, 0)) return invalid("should be lists of numbers, all equally long and deep");
    return std::move(shape_);
  }

 private:
  bool read_item(json::value& value, size_t depth) {
    const std::string_view token = value.raw_json_token();
    if (token.starts_with('[')) return read_list(value, depth);
    const std::optional<double> number = number_in(token);
    if (!number || depth != shape_.size()) return false;
    if (count_ < out_.size()) out_[count_] = static_cast<T>(*number);
    ++count_;
    return true;
  }

  bool read_list(json::value& value, size_t depth) {
    const bool is_first = depth == shape_.size();
    if (is_first && (count_ > 0 || depth == kMaxRank)) return false;
    if (is_first) shape_.push_back(0);
    int64_t length = 0;
    for (json::value item : value.get_array()) {
      if (!read_item(item, depth + 1)) return false;
      ++length;
    }
    if (is_first) shape_[depth] = length;
    return shape_[depth] == length;
  }

  std::span<T> out_;
  size_t count_ = 0;
  Shape shape_;
};

// Matches the names in one result, with or without `net.`, to the parts of an update. If the model has a name
// in both forms, an exact match wins.
class TensorNames {
 public:
  TensorNames(const Model& model, const UpdateLayout& layout, bool as_weights)
      : layout_(layout), claimed_(model.state.size()) {
    std::vector<const UpdatePart*> part_of(model.state.size());
    for (const UpdatePart& part : layout.parts) {
      part_of[part.state_index] = &part;
      claimed_[part.state_index] = !as_weights && part.kind != PartKind::kDifference;
    }
    const std::string_view prefix = as_weights ? "" : pte_prefix(model);
    for (size_t i = 0; i < model.state.size(); ++i) {
      const StateTensor& state = model.state[i];
      if (!state.in_state_dict()) continue;
      parts_.emplace(text(prefix, state.name), part_of[i]);
      for (const std::string& alias : state.aliases) parts_.emplace(text(prefix, alias), part_of[i]);
    }
  }

  /// Null for a tensor of the state dict that the job does not train.
  Result<const UpdatePart*> claim(std::string_view name) {
    auto found = parts_.find(name);
    if (found == parts_.end()) found = parts_.find(text(kNet, name));
    if (found == parts_.end() && name.starts_with(kNet)) found = parts_.find(name.substr(kNet.size()));
    if (found == parts_.end()) return invalid("the model has no tensor named ", quote(name));
    if (found->second != nullptr) claimed_[found->second->state_index] = true;
    return found->second;
  }

  /// Whether every part has been claimed. An ExecuTorch result need have no buffers.
  Status check_complete() const {
    for (const UpdatePart& part : layout_.parts) {
      if (!claimed_[part.state_index]) return invalid(quote(part.name), " is missing");
    }
    return {};
  }

 private:
  const UpdateLayout& layout_;
  std::map<std::string, const UpdatePart*, std::less<>> parts_;
  std::vector<bool> claimed_;  // by index in the model's state
};

// Reads the body of /result into an update. It reads on after a fault, since a later member may say that the
// training failed.
class ResultReader {
 public:
  ResultReader(const Model& model, const UpdateLayout& layout, bool as_weights, Update& update)
      : model_(model),
        names_(model, layout, as_weights),
        as_weights_(as_weights),
        update_(update),
        value_changes_(layout.values),
        counters_(layout.counters) {}

  Result<Report> read(ByteView body) && {
    bool has_result = false;
    RP_TRY(for_each_member(body, [&](std::string_view key, json::value value) {
      if (key == "status") status_ = string_in(value);
      if (key == "message") message_ = string_in(value);
      if (key == "result")
        has_result = for_each_member(value, [&](auto name, auto inner) { read_member(name, inner); });
    }));
    if (!status_.empty() && status_ != "OK") return failure_in_status();
    if (!has_result) return invalid("missing result, which should be an object");
    if (kind_ == "error") return Report{text("it reported an error: ", quote(error_text_))};
    if (entries_ == 0 && first_error_.ok()) return Report{"its result is empty"};
    if (as_weights_ && kind_ != "WEIGHT_DIFF")
      first_error_ = invalid("the kind should be 'WEIGHT_DIFF', but is ", quote(kind_));
    keep_first_error(names_.check_complete());
    if (!first_error_.ok()) return Report{.fault = {{FaultKind::kMisshapen, first_error_.error().message}}};
    return Report{.fault = round_counters(),
                  .states_examples = states_examples_,
                  .value_changes = std::move(value_changes_)};
  }

 private:
  Report failure_in_status() const {
    // Our own devices put their reason in front. These two tell of the network, and not of the device.
    for (const std::string_view reason : {"too_large", "cut_off"}) {
      if (message_.starts_with(reason)) return {.failure = "it gave its upload up", .reason = reason};
    }
    return {text("it reported the status ", quote(status_))};
  }

  void keep_first_error(const Status& status) {
    if (first_error_.ok()) first_error_ = status;
  }

  void read_member(std::string_view key, json::value value) {
    if (key == "kind") kind_ = string_in(value);
    if (key == "meta") for_each_member(value, [&](auto name, auto inner) { read_meta(name, inner); });
    if (key == "data" && !for_each_member(value, [&](auto name, auto inner) { read_entry(name, inner); }))
      keep_first_error(invalid("the result's data should be an object"));
  }

  void read_meta(std::string_view key, json::value value) {
    const std::optional<double> examples = number_in(value.raw_json_token());
    if (key != "dataset_size" || !examples || std::isnan(*examples)) return;
    update_.examples = static_cast<int64_t>(std::clamp(*examples, -kMaxCount, kMaxCount));
    states_examples_ = true;
  }

  void read_entry(std::string_view key, json::value value) {
    ++entries_;
    if (error_text_.empty() && value.raw_json_token().starts_with('"')) {
      error_text_ = string_in(value);
      if (!as_weights_) keep_first_error(invalid(quote(key), " should be an object with sizes and data"));
    } else if (!as_weights_) {
      read_tensor(key, value);
    } else if (key == "dict") {
      for_each_member(value, [&](auto name, auto inner) { read_tensor(name, inner); });
    } else if (key != "count") {
      keep_first_error(invalid("the tensors should be inside 'dict', but ", quote(key), " is beside it"));
    }
  }

  void read_tensor(std::string_view name, json::value value) {
    if (!first_error_.ok()) return;
    const Result<const UpdatePart*> part = names_.claim(name);
    if (!part.ok()) return keep_first_error(part.error());
    if (*part == nullptr) return;
    const Shape& wanted = model_.state[(*part)->state_index].value.shape();
    const Result<Shape> shape = as_weights_ ? read_numbers(**part, value) : read_sized(**part, value);
    if (!shape.ok()) return keep_first_error(invalid(quote(name), " ", shape.error().message));
    // Nested lists cannot show the sizes after a zero.
    if (*shape != wanted && ((*part)->size > 0 || element_count(*shape) > 0))
      keep_first_error(invalid(quote(name), " should have shape ", wanted, ", but has ", *shape));
  }

  Result<Shape> read_numbers(const UpdatePart& part, json::value value) {
    if (part.kind == PartKind::kDifference)
      return NestedNumbers(std::span(update_.differences).subspan(part.offset, part.size)).read(value);
    std::vector<double>& all = part.kind == PartKind::kValue ? value_changes_ : counters_;
    return NestedNumbers(std::span(all).subspan(part.offset, part.size)).read(value);
  }

  // Python nests the data, and the phones send it flat.
  Result<Shape> read_sized(const UpdatePart& part, json::value value) {
    std::array<double, kMaxRank> sizes{};
    Result<Shape> sizes_shape = invalid("");
    Result<Shape> nesting = invalid("should be an object with sizes and data");
    for_each_member(value, [&](std::string_view key, json::value inner) {
      if (key == "sizes") sizes_shape = NestedNumbers<double>(sizes).read(inner);
      if (key == "data") nesting = read_numbers(part, inner);
    });
    if (!nesting.ok()) return nesting;
    const auto is_size = [](double size) {
      return size >= 0 && size <= kMaxElements && size == std::floor(size);
    };
    if (!sizes_shape.ok() || sizes_shape->size() != 1 || sizes_shape->front() > std::ssize(sizes) ||
        !std::ranges::all_of(sizes, is_size))
      return invalid("should have sizes, a list of whole numbers");
    Shape shape(sizes.begin(), sizes.begin() + sizes_shape->front());
    const int64_t count = RP_TRY(checked_element_count(shape));
    if (*nesting != shape && *nesting != Shape{count} && (count > 0 || element_count(*nesting) > 0))
      return invalid("has sizes ", shape, ", but data of shape ", *nesting);
    return shape;
  }

  std::optional<UpdateFault> round_counters() {
    for (size_t i = 0; i < counters_.size(); ++i) {
      if (!std::isfinite(counters_[i]))
        return {{FaultKind::kNotFinite, "an integer buffer's change is not finite"}};
      if (std::fabs(counters_[i]) > kMaxCount)
        return {{FaultKind::kOutOfRange, text("an integer buffer changed by ", counters_[i])}};
      update_.counters[i] = std::llround(counters_[i]);
    }
    return std::nullopt;
  }

  static constexpr double kMaxCount = 0x1p40;

  const Model& model_;
  TensorNames names_;
  bool as_weights_;
  Update& update_;
  std::vector<double> value_changes_;  // a buffer that is left out has not changed
  std::vector<double> counters_;
  std::string status_;
  std::string message_;
  std::string kind_;
  std::string error_text_;  // the first text among the data, where iOS puts its error
  size_t entries_ = 0;      // of the data
  bool states_examples_ = false;
  Status first_error_;
};

std::optional<Cookie> cookie_in(json::value value) {
  Cookie cookie;
  const bool is_object = for_each_member(value, [&](std::string_view key, json::value inner) {
    int64_t number = 0;
    if (inner.get_int64().get(number) != simdjson::SUCCESS) return;
    if (key == "model_version") cookie.model_version = number;
    if (key == "device_selection_id") cookie.device_selection_id = number;
  });
  return is_object && cookie.model_version > 0 ? std::optional(cookie) : std::nullopt;
}

}  // namespace

Result<Envelope> read_envelope(ByteView body) {
  Envelope envelope;
  RP_TRY(for_each_member(body, [&](std::string_view key, json::value value) {
    if (key == "job_name") envelope.job_name = string_in(value);
    if (key == "job_id") envelope.job_id = string_in(value);
    if (key == "task_id") envelope.task_id = string_in(value);
    if (key == "cookie") envelope.cookie = cookie_in(value);
  }));
  return envelope;
}

Result<Report> read_result(ByteView body, const Model& model, const UpdateLayout& layout, bool as_weights,
                           Update& update) {
  update.rows.clear();
  update.differences.resize(layout.differences);
  update.values.assign(layout.values, 0);
  update.counters.resize(layout.counters);
  update.examples = 1;
  update.loss = 0;
  update.has_loss = false;
  return ResultReader(model, layout, as_weights, update).read(body);
}

uint64_t max_result_bytes(const Model& model) {
  constexpr uint64_t kForNumber = 48;  // twice what Python prints, for brackets and indenting
  constexpr uint64_t kForEntry = 2048;
  uint64_t bytes = http::kSmallBody;
  for (const StateTensor& state : model.state) {
    if (state.in_state_dict())
      bytes += (1 + state.aliases.size()) * (kForEntry + kForNumber * element_count(state.shape()));
  }
  return std::min(bytes, kMaxBodyBytes);
}

}  // namespace redpoll::flare
