// JSON to and from a Tree. It makes none of the library's arrays or objects: their destructors allocate, so
// running out of memory in one would end the process.
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "base/overloaded.h"
#include "base/tree.h"

namespace redpoll {
namespace {

using Json = nlohmann::json;

class TreeBuilder final : public nlohmann::json_sax<Json> {
 public:
  Result<Tree> parse(std::string_view source) {
    if (!Json::sax_parse(source, this)) return problem_;
    return std::move(root_);
  }

  bool null() override { return put({}); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(int64_t value) override { return put(value); }
  bool number_unsigned(uint64_t value) override {
    return value > std::numeric_limits<int64_t>::max() ? put(static_cast<double>(value)) : put(value);
  }
  bool number_float(double value, const std::string& /*written*/) override { return put(value); }
  bool string(std::string& value) override { return put(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool start_object(size_t /*count*/) override { return open(Tree::Table()); }
  bool start_array(size_t /*count*/) override { return open(Tree::List()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  // A repeated key keeps its first place, and takes its last value.
  bool key(std::string& name) override {
    auto& table = *std::get_if<Tree::Table>(&open_.back().tree->value);
    const size_t place = open_.back().places.try_emplace(name, table.size()).first->second;
    if (place == table.size()) table.emplace_back(std::move(name), Tree());
    next_ = &table[place].second;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& token, const Json::exception& error) override {
    std::string message = error.what();
    // The library cites the whole token, which may be as long as the text.
    const std::string cited = text("'", token, "'");
    if (const size_t place = message.rfind(cited); place != std::string::npos)
      message.replace(place, cited.size(), quote(token));
    problem_ = invalid("not valid JSON: ", message.substr(message.find("] ") + 2));
    return false;
  }

 private:
  struct Container {
    Tree* tree;
    std::map<std::string, size_t> places;  // of a table's keys
  };

  bool put(Tree value) {
    if (open_.size() > kMaxTreeDepth) {
      problem_ = invalid("nesting is limited to ", kMaxTreeDepth, " levels");
      return false;
    }
    auto* list = open_.empty() ? nullptr : std::get_if<Tree::List>(&open_.back().tree->value);
    if (list != nullptr) next_ = &list->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(Tree empty) {
    if (!put(std::move(empty))) return false;
    open_.push_back({next_});
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Tree root_;
  Tree* next_ = &root_;  // where a value goes, unless it is a list's
  std::vector<Container> open_;
  Error problem_;
};

using Entry = Tree::Table::value_type;

// As in reading, a repeated key keeps its first place and takes its last value.
std::vector<const Entry*> distinct(const Tree::Table& table) {
  std::vector<const Entry*> entries;
  std::map<std::string, size_t> places;
  for (const Entry& entry : table) {
    const size_t place = places.try_emplace(entry.first, entries.size()).first->second;
    if (place == entries.size()) entries.emplace_back();
    entries[place] = &entry;
  }
  return entries;
}

struct Writer {
  void write(const Tree& tree) {
    std::visit(Overloaded{
                   [&](std::monostate) { out += "null"; },
                   [&](const Tree::List& items) { write_all('[', items, ']'); },
                   [&](const Tree::Table& entries) { write_all('{', distinct(entries), '}'); },
                   [&](const auto& plain) { write_plain(Json(plain)); },
               },
               tree.value);
  }

  void write(const Entry* entry) {
    write_plain(Json(entry->first));
    out += is_indented ? ": " : ":";
    write(entry->second);
  }

  void write_plain(const Json& plain) { out += plain.dump(-1, ' ', false, Json::error_handler_t::replace); }

  template <class Items>
  void write_all(char opening, const Items& items, char closing) {
    out += opening;
    ++depth;
    for (const auto& item : items) {
      if (&item != items.data()) out += ',';
      break_line();
      write(item);
    }
    --depth;
    if (!items.empty()) break_line();
    out += closing;
  }

  void break_line() {
    if (is_indented) out.append("\n").append(2 * depth, ' ');
  }

  bool is_indented;
  size_t depth = 0;
  std::string out;
};

}  // namespace

Result<Tree> parse_json(std::string_view source, size_t limit) {
  if (source.size() > limit) return invalid("the text is longer than the limit of ", limit, " bytes");
  return TreeBuilder().parse(source);
}

std::string to_json(const Tree& tree, bool indented) {
  Writer writer{indented};
  writer.write(tree);
  return std::move(writer.out);
}

}  // namespace redpoll
