#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/output/format.h"

namespace redpoll {
namespace {

std::string name_in(const std::string& usage) { return usage.substr(0, usage.find(' ')); }

CLI::Option* shown_as(const std::string& usage, CLI::Option* option) {
  const size_t space = usage.find(' ');
  return option->option_text(space == std::string::npos ? " " : usage.substr(space + 1));
}

void add_json_flags(CLI::App& command) {
  command.add_flag("--json")->description("Print one JSON object on standard output");
  for (CLI::App* own : command.get_subcommands({})) add_json_flags(*own);
}

std::vector<std::string> commands_of(const CLI::App& command) {
  std::vector<std::string> names;
  for (const CLI::App* own : command.get_subcommands({})) names.push_back(own->get_name());
  return names;
}

/// CLI11 would say only that an argument was not expected.
Status check_command_names(const CLI::App& command, std::span<const std::string> arguments) {
  const std::vector<std::string> names = commands_of(command);
  if (names.empty() || arguments.empty() || arguments[0].starts_with('-')) return {};
  if (std::ranges::count(names, arguments[0]) > 0) {
    return check_command_names(*command.get_subcommand(arguments[0]), arguments.subspan(1));
  }
  const std::optional<std::string> nearest = nearest_word(arguments[0], names);
  return invalid("there is no command ", quote(arguments[0]),
                 nearest ? text("; did you mean ", quote(*nearest), "?") : text("; there are ", join(names)));
}

const CLI::App& innermost(const CLI::App& command) {
  const std::vector<CLI::App*> chosen = command.get_subcommands();
  return chosen.empty() ? command : innermost(*chosen[0]);
}

/// Such as "redpoll job submit".
std::string full_name(const CLI::App& command) {
  const CLI::App* parent = command.get_parent();
  return parent == nullptr ? command.get_name() : text(full_name(*parent), " ", command.get_name());
}

Action printing(const char* key, const std::string& value, const std::string& output) {
  return [=] { return Report{Tree::Table{{key, value}}, output}; };
}

}  // namespace

Command Command::command(const std::string& name, const std::string& summary, const std::string& example) {
  app_.require_subcommand(0, 1);
  return {*app_.add_subcommand(name, summary)->group("Commands")->footer("Example: redpoll " + example),
          chosen_};
}

void Command::set_action(Action action) {
  app_.callback([&chosen = chosen_, action = std::move(action)] { chosen = action; });
}

void Command::required(const std::string& usage, std::string& value, const std::string& help) {
  const std::string note = usage.starts_with('-') ? " (required)" : "";
  shown_as(usage, app_.add_option(name_in(usage), value, help + note))->required();
}

void Command::optional(const std::string& usage, std::string& value, const std::string& help) {
  shown_as(usage, app_.add_option(name_in(usage), value, help));
}

void Command::repeated(const std::string& usage, std::vector<std::string>& values, const std::string& help) {
  shown_as(usage, app_.add_option(name_in(usage), values, help))->allow_extra_args(!usage.starts_with('-'));
}

void Command::flag(const std::string& name, bool& value, const std::string& help) {
  app_.add_flag(name, value, help);
}

void Command::custom(const std::string& usage, const std::string& help,
                     std::function<Status(const std::string&)> take) {
  const auto read = [name = name_in(usage), take = std::move(take)](const std::string& written) {
    if (const Status taken = take(written); !taken.ok())
      throw CLI::ValidationError(name, taken.error().message);
  };
  shown_as(usage, app_.add_option_function<std::string>(name_in(usage), read, help));
}

void Command::model(const std::string& usage, std::string& value) {
  required(usage, value, "A .redpoll, .pt2, .exir or .pte file, or a built-in model such as builtin:lenet");
}

void Command::overrides(std::vector<std::string>& values, const std::string& example) {
  repeated("--set KEY=VALUE", values, "Set a job key, as in " + example + "; may be repeated");
}

void Command::label(std::string& value) {
  optional("--label COLUMN", value,
           "The column of a CSV file that holds the labels: a name, or a number from 1");
}

Result<Action> parse_arguments(std::span<const std::string> arguments,
                               const std::function<void(Command& redpoll)>& declare) {
  CLI::App app("Federated learning across phones and other devices.", "redpoll");
  bool version = false;
  app.add_flag("--version", version, "Print the version");
  app.footer("`redpoll COMMAND --help` describes a command.");
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->column_width(28);
  Action chosen;
  Command redpoll(app, chosen);
  declare(redpoll);
  add_json_flags(app);

  RP_TRY(check_command_names(app, arguments));
  const auto see_help = [&] { return text("; see `", full_name(innermost(app)), " --help`"); };
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    return printing("help", app.help(), app.help());
  } catch (const CLI::ParseError& error) {
    return invalid(printable(error.what()), see_help());
  }
  if (version) return printing("version", REDPOLL_VERSION, "redpoll " REDPOLL_VERSION "\n");
  if (!chosen) return invalid("name a command: ", join(commands_of(innermost(app))), see_help());
  return chosen;
}

}  // namespace redpoll
