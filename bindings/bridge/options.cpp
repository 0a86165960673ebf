#include "bridge/options.h"

namespace redpoll::bridge {
namespace {

bool is_time(const Option& option) { return std::holds_alternative<DurationField>(option.field); }

std::string app_name_of(const Option& option) {
  if (option.name == "device_id") return "id";
  std::string name = option.name + (is_time(option) ? "_ms" : "");
  for (size_t at = name.find('_'); at != std::string::npos; at = name.find('_'))
    name.replace(at, 2, 1, static_cast<char>(name[at + 1] - 'a' + 'A'));
  return name;
}

}  // namespace

Result<Tree> read_app_options(const Fields& fields, const OptionList& options) {
  int64_t milliseconds = 0;
  OptionList spelled;  // in the order of `options`
  for (const Option& option : options)
    spelled.push_back({app_name_of(option), is_time(option) ? IntegerField{&milliseconds} : option.field});
  for (const auto& own : fields.under("own.")) spelled.push_back({own.first});

  Tree table = Tree::Table();
  for (const auto& [name, written] : fields.under("option.")) {
    RP_TRY(set_option(spelled, name, Tree()));  // checks only the name
    const auto index = static_cast<size_t>(find_option(spelled, name) - spelled.data());
    RP_CHECK(index < options.size());
    const Option& option = options[index];
    // Empty text means no token or id, as in C. Any other option refuses it.
    const bool may_be_empty = option.name == "job" || option.name == "token" || option.name == "device_id";
    if (*written == '\0' || (may_be_empty && std::string_view(written) == R"("")")) continue;
    const Result<Tree> value = parse_json(written);
    if (!value.ok() || value->as<std::monostate>() != nullptr)
      return invalid(name, " cannot be ", quote(written));
    RP_TRY(set_option(spelled, name, *value));
    table[option.name] = is_time(option) ? Tree(text(milliseconds, "ms")) : *value;
  }
  return table;
}

}  // namespace redpoll::bridge
