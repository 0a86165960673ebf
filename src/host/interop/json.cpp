#include "host/interop/json.h"

#include <deque>
#include <limits>
#include <nlohmann/json.hpp>

namespace redpoll {
namespace {

constexpr size_t kMaxBytes = size_t{256} << 20U;
constexpr size_t kMaxJsonDepth = 128;  // a subgraph takes 7 levels
constexpr size_t kMaxValues = 8'000'000;

std::optional<double> special_number(std::string_view word) {
  if (word == "Infinity") return std::numeric_limits<double>::infinity();
  if (word == "-Infinity") return -std::numeric_limits<double>::infinity();
  if (word == "NaN") return std::numeric_limits<double>::quiet_NaN();
  return std::nullopt;
}

// The parser knows no such numbers. `places` gains the position of each among all strings and keys.
std::string with_special_numbers_quoted(std::string_view letters, std::deque<uint32_t>& places) {
  std::string out;
  size_t copied = 0;
  uint32_t strings = 0;
  bool in_string = false;
  for (size_t at = 0; at < letters.size(); ++at) {
    const char letter = letters[at];
    if (letter == '"') in_string = !in_string;
    if (letter == '"' && !in_string) ++strings;
    if (letter == '\\') ++at;
    if (in_string || (letter != '-' && letter != 'I' && letter != 'N')) continue;
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (!letters.substr(at).starts_with(word)) continue;
      out += text(letters.substr(copied, at - copied), '"', word, '"');
      places.push_back(strings++);
      copied = at + word.size();
      at = copied - 1;
      break;
    }
  }
  return out.append(letters.substr(copied));
}

// Takes nlohmann's parsing events; false stops the parser.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::deque<uint32_t> special_places) : special_places_(std::move(special_places)) {}

  bool null() { return add({}); }
  bool boolean(bool flag) { return add({flag}); }
  bool number_integer(int64_t number) { return add({number}); }
  bool number_unsigned(uint64_t number) {
    return add(std::in_range<int64_t>(number) ? Json{static_cast<int64_t>(number)}
                                              : Json{static_cast<double>(number)});
  }
  bool number_float(double number, const std::string& /*letters*/) { return add({number}); }
  bool string(const std::string& letters) {
    return next_is_special() ? add({special_number(letters).value_or(0)}) : add({letters});
  }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return open({Json::List()}); }
  bool start_object(size_t /*size*/) { return open({Json::Object()}); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }
  bool key(const std::string& name) {
    if (next_is_special()) return fail(invalid("the JSON is damaged: a key has no quotation marks"));
    std::get<Json::Object>(open_.back().value).push_back({name, {}});
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*cause*/) {
    return fail(invalid("the JSON is truncated or damaged near byte ", position));
  }

  Result<Json> finish() && { return std::move(outcome_); }

 private:
  bool next_is_special() {
    const bool is_special = !special_places_.empty() && special_places_.front() == strings_;
    if (is_special) special_places_.pop_front();
    ++strings_;
    return is_special;
  }

  bool add(Json json) {
    if (++count_ > kMaxValues)
      return fail(invalid("the JSON has more values than the limit of ", kMaxValues));
    if (open_.empty()) {
      outcome_ = std::move(json);
    } else if (auto* items = std::get_if<Json::List>(&open_.back().value)) {
      items->push_back(std::move(json));
    } else {
      std::get<Json::Object>(open_.back().value).back().json = std::move(json);
    }
    return true;
  }

  bool open(Json container) {
    if (open_.size() == kMaxJsonDepth)
      return fail(invalid("the JSON nests deeper than the limit of ", kMaxJsonDepth));
    open_.push_back(std::move(container));
    return true;
  }

  bool close() {
    Json container = std::move(open_.back());
    open_.pop_back();
    return add(std::move(container));
  }

  bool fail(Error error) {
    outcome_ = std::move(error);
    return false;
  }

  std::deque<uint32_t> special_places_;
  uint32_t strings_ = 0;
  std::vector<Json> open_;
  size_t count_ = 0;
  Result<Json> outcome_ = Json();
};

template <class Stored, class View = Stored>
Result<View> typed(const Json& owner, std::string_view key, std::string_view kind) {
  const Json* json = key.empty() ? &owner : RP_TRY(owner.member(key));
  if (const Stored* stored = std::get_if<Stored>(&json->value)) return View(*stored);
  return invalid("damaged: ", key.empty() ? "a value" : quote(key), " should be ", kind);
}

}  // namespace

const Json* Json::find(std::string_view key) const {
  const auto* members = std::get_if<Object>(&value);
  if (members == nullptr) return nullptr;
  const auto found = std::ranges::find(*members, key, &JsonMember::key);
  if (found == members->end() || std::holds_alternative<std::monostate>(found->json.value)) return nullptr;
  return &found->json;
}

Result<const Json*> Json::member(std::string_view key) const {
  if (const Json* json = find(key)) return json;
  return invalid("damaged: ", quote(key), " is missing");
}

Json& Json::operator[](std::string_view key) {
  if (!std::holds_alternative<Object>(value)) value = Object();
  auto& members = std::get<Object>(value);
  const auto found = std::ranges::find(members, key, &JsonMember::key);
  return found != members.end() ? found->json : members.emplace_back(JsonMember{std::string(key), {}}).json;
}

Result<bool> Json::flag(std::string_view key) const { return typed<bool>(*this, key, "true or false"); }

Result<int64_t> Json::integer(std::string_view key) const { return typed<int64_t>(*this, key, "an integer"); }

Result<double> Json::real(std::string_view key) const {
  const Json* json = key.empty() ? this : RP_TRY(member(key));
  if (const auto* whole = std::get_if<int64_t>(&json->value)) return static_cast<double>(*whole);
  if (const auto* word = std::get_if<std::string>(&json->value)) {
    if (const std::optional<double> special = special_number(*word)) return *special;
  }
  return typed<double>(*this, key, "a number");
}

Result<std::string_view> Json::string(std::string_view key) const {
  return typed<std::string, std::string_view>(*this, key, "a string");
}

Result<std::span<const Json>> Json::list(std::string_view key) const {
  return typed<List, std::span<const Json>>(*this, key, "a list");
}

Result<std::span<const JsonMember>> Json::object(std::string_view key) const {
  return typed<Object, std::span<const JsonMember>>(*this, key, "an object");
}

Result<const JsonMember*> Json::choice(std::string_view key) const {
  const std::span<const JsonMember> members = RP_TRY(object(key));
  if (members.size() != 1)
    return invalid("damaged: a union should have one member, but has ", members.size());
  return members.data();
}

std::string_view Json::optional_string(std::string_view key) const {
  const Json* json = find(key);
  const auto* letters = json != nullptr ? std::get_if<std::string>(&json->value) : nullptr;
  return letters != nullptr ? std::string_view(*letters) : std::string_view();
}

Json json_choice(std::string_view key, Json content) {
  Json choice;
  choice[key] = std::move(content);
  return choice;
}

Result<Json> parse_json_document(std::string_view letters) {
  if (letters.size() > kMaxBytes) {
    return invalid("the JSON has ", letters.size(), " bytes; the limit is ", kMaxBytes);
  }
  std::deque<uint32_t> special_places;
  const std::string quoted = with_special_numbers_quoted(letters, special_places);
  TreeBuilder builder(std::move(special_places));
  nlohmann::json::sax_parse(quoted, &builder);
  return std::move(builder).finish();
}

}  // namespace redpoll
