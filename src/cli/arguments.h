// How a command says what it takes, and what it gives back. CLI11 is slow to compile, and stays behind this.
#pragma once

#include <charconv>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/from_chars.h"
#include "base/tree.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace redpoll {

/// What a command has to say. `json` goes to standard output under `--json`, and otherwise `text`.
struct Report {
  Tree json;
  std::string text;
  std::optional<Error> failure;  // of a command that has results all the same
  bool is_silent = false;        // another process of the run reports
  /// In place of `json`, if that is too large to make unless it is wanted.
  std::function<Tree()> make_json;
};

using Action = std::function<Result<Report>()>;

/// Declares a command's arguments. A `usage` is written as in the help: "JOB" for a positional argument, or
/// "--out DIR".
class Command {
 public:
  Command(CLI::App& app, Action& chosen) : app_(app), chosen_(chosen) {}

  /// Adds a subcommand. Its help ends with `redpoll EXAMPLE`.
  Command command(const std::string& name, const std::string& summary, const std::string& example);

  /// Gives the options that `run` will get, for the arguments to be read into.
  template <class Options>
  Options& runs(Result<Report> (*run)(const Options&)) {
    const auto options = std::make_shared<Options>();
    set_action([options, run] { return run(*options); });
    return *options;
  }

  void required(const std::string& usage, std::string& value, const std::string& help);
  void optional(const std::string& usage, std::string& value, const std::string& help);
  void repeated(const std::string& usage, std::vector<std::string>& values, const std::string& help);
  void flag(const std::string& name, bool& value, const std::string& help);

  /// An optional argument that `take` reads. Its error follows the option's name.
  void custom(const std::string& usage, const std::string& help,
              std::function<Status(const std::string&)> take);

  /// An optional number from `min` to `max`.
  template <class Target, class Number>
  void number(const std::string& usage, Target& value, Number min, Number max, const std::string& help) {
    custom(usage, help, [&value, min, max](const std::string& written) -> Status {
      value = RP_TRY(number_between(written, min, max));
      return {};
    });
  }

  template <class Number>
  static Result<Number> number_between(const std::string& written, Number min, Number max) {
    Number parsed{};
    const char* last = written.data() + written.size();
    const auto [end, failure] = [&] {
      if constexpr (std::is_floating_point_v<Number>)
        return floats::from_chars(written.data(), last, parsed);
      else
        return std::from_chars(written.data(), last, parsed);
    }();
    if (failure == std::errc() && end == last && parsed >= min && parsed <= max) return parsed;
    return invalid("must be from ", min, " to ", max, ", but is ", quote(written));
  }

  /// Arguments that many commands have.
  void model(const std::string& usage, std::string& value);
  void overrides(std::vector<std::string>& values, const std::string& example);
  void label(std::string& value);

 private:
  void set_action(Action action);

  CLI::App& app_;
  Action& chosen_;
};

/// What the arguments ask for, among the commands that `declare` adds. Each of those also takes `--json`.
Result<Action> parse_arguments(std::span<const std::string> arguments,
                               const std::function<void(Command& redpoll)>& declare);

}  // namespace redpoll
