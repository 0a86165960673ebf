// Argument parsing. CLI11 is slow to compile, so no other file includes it.
#include "cli/cli.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <functional>
#include <new>

#include "cli/commands.h"
#include "cli/convert.h"
#include "cli/format.h"

namespace redpoll {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
constexpr int kInterrupted = 130;

constexpr const char* kModelHelp = "A .redpoll, .pt2 or .pte file, or a built-in model such as builtin:lenet";

using Action = std::function<Result<Report>()>;

class CommandLine {
 public:
  CommandLine() : app_("Federated learning across phones and other devices.", "redpoll") {
    app_.add_flag("--version", version_, "Print the version");
    add_json_flag(app_);
    app_.require_subcommand(0, 1);
    app_.footer("`redpoll COMMAND --help` describes a command.");
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_.get_formatter()->column_width(28);
    add_simulate();
    add_check();
    add_train();
    add_inspect();
    add_convert();
    add_bench();
  }

  /// What the arguments ask for.
  Result<Action> parse(std::span<const std::string> arguments) {
    RP_TRY(check_command_name(arguments));
    try {
      app_.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    } catch (const CLI::CallForHelp&) {
      return Action([help = app_.help()] { return Report{Tree::Table{{"help", help}}, help}; });
    } catch (const CLI::ParseError& error) {
      const std::vector<CLI::App*> chosen = app_.get_subcommands();
      return invalid(printable(error.what()), "; see `redpoll ",
                     chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help`");
    }
    if (version_) {
      return Action([] {
        return Report{Tree::Table{{"version", REDPOLL_VERSION}}, "redpoll " REDPOLL_VERSION "\n"};
      });
    }
    if (!action_) return invalid("name a command: ", join(names_), "; see `redpoll --help`");
    return action_;
  }

 private:
  Status check_command_name(std::span<const std::string> arguments) const {
    if (arguments.empty() || arguments[0].starts_with('-') || std::ranges::count(names_, arguments[0]) > 0)
      return {};
    const std::optional<std::string> nearest = nearest_word(arguments[0], names_);
    return invalid(
        "there is no command ", quote(arguments[0]),
        nearest ? text("; did you mean ", quote(*nearest), "?") : text("; there are ", join(names_)));
  }

  static void add_json_flag(CLI::App& command) {
    command.add_flag("--json")->description("Print one JSON object on standard output");
  }

  static void add_overrides(CLI::App& command, std::vector<std::string>& overrides,
                            const std::string& example) {
    command.add_option("--set", overrides, "Set a job key, as in " + example + "; may be repeated")
        ->option_text("KEY=VALUE")
        ->allow_extra_args(false);
  }

  static void add_label(CLI::App& command, std::string& label) {
    command
        .add_option("--label", label,
                    "The column of a CSV file that holds the labels: a name, or a number from 1")
        ->option_text("COLUMN");
  }

  template <class Number>
  static CLI::Validator between(Number min, Number max) {
    return {[=](const std::string& written) {
              Number number{};
              const bool fits = CLI::detail::lexical_cast(written, number) && number >= min && number <= max;
              return fits ? "" : text("must be from ", min, " to ", max, ", but is ", quote(written));
            },
            ""};
  }

  template <class Options>
  CLI::App& add_command(const std::string& name, const std::string& summary, const Options& options,
                        Result<Report> (*run)(const Options&)) {
    names_.push_back(name);
    CLI::App& command = *app_.add_subcommand(name, summary)->group("Commands");
    command.callback([this, &options, run] { action_ = [&options, run] { return run(options); }; });
    return command;
  }

  void add_simulate() {
    CLI::App& command =
        add_command("simulate", "Run a job on a simulated fleet", simulate_, simulate_command);
    command.add_option("JOB", simulate_.job, "The job file")->required()->option_text(" ");
    command
        .add_option("--out", simulate_.out,
                    "The folder for the model, the metrics and the summary (required)")
        ->required()
        ->option_text("DIR");
    command
        .add_option("--threads", simulate_.threads,
                    "Devices to train at once; by default, one for each processor")
        ->check(between(1, 1024))
        ->option_text("N");
    add_overrides(command, simulate_.overrides, "federation.rounds=20");
    command.add_flag("--overwrite", simulate_.overwrite, "Replace the run that is in the folder");
    add_json_flag(command);
    command.footer("Example: redpoll simulate job.toml --out runs/first --set local.learning_rate=0.05");
  }

  void add_check() {
    CLI::App& command =
        add_command("check", "Check a job, and say what a task costs a device", check_, check_command);
    command.add_option("JOB", check_.job, "The job file")->required()->option_text(" ");
    add_overrides(command, check_.overrides, "local.batch_size=32");
    add_json_flag(command);
    command.footer("Example: redpoll check job.toml --set trainable='head.*'");
  }

  void add_train() {
    CLI::App& command = add_command("train", "Train a model on this machine alone", train_, train_command);
    command.add_option("MODEL", train_.model, kModelHelp)->required()->option_text(" ");
    command
        .add_option("--data", train_.data,
                    "A CSV or IDX file, a folder of IDX files, or fashion-mnist:train (required)")
        ->required()
        ->option_text("DATA");
    add_label(command, train_.label);
    command.add_option("--out", train_.out, "Save the model, as .redpoll, .pte, .safetensors or .ptd")
        ->option_text("FILE");
    add_overrides(command, train_.overrides, "local.epochs=3");
    add_json_flag(command);
    command.footer("Example: redpoll train builtin:lenet --data fashion-mnist:train --out lenet.redpoll");
  }

  void add_inspect() {
    CLI::App& command =
        add_command("inspect", "Describe a model, weights or data", inspect_, inspect_command);
    command.add_option("FILE", inspect_.file, "A model, a file of weights, or anything that --data takes")
        ->required()
        ->option_text(" ");
    command.add_flag("--graph", inspect_.graph, "Print a model's programs too");
    add_label(command, inspect_.label);
    add_overrides(command, inspect_.overrides, "data.header=false");
    add_json_flag(command);
    command.footer("Example: redpoll inspect builtin:lenet --graph");
  }

  void add_convert() {
    CLI::App& command = add_command("convert", "Write a model in another format", convert_, convert_command);
    command.add_option("IN", convert_.in, kModelHelp)->required()->option_text(" ");
    command.add_option("OUT", convert_.out, "A .redpoll, .pte, .safetensors or .ptd file")
        ->required()
        ->option_text(" ");
    command
        .add_option("--batch-size", convert_.batch_size, "The one that a .pte takes; by default as at export")
        ->check(between<int64_t>(1, 1'000'000))
        ->option_text("N");
    command.add_flag("--inference", convert_.inference, "Write a .pte that only predicts");
    command.add_option("--loss", convert_.loss, "A loss such as cross_entropy, for a model that has none")
        ->option_text("NAME");
    add_json_flag(command);
    command.footer("Example: redpoll convert builtin:lenet lenet.pte --batch-size 4");
  }

  void add_bench() {
    CLI::App& command = add_command("bench", "Time a training step on one thread", bench_, bench_command);
    command.add_option("MODEL", bench_.model, kModelHelp)->required()->option_text(" ");
    command
        .add_option("--batch-size", bench_.batch_size,
                    "By default 10, or the one that the model was exported for")
        ->check(between<int64_t>(1, 1'000'000))
        ->option_text("N");
    command.add_option("--seconds", bench_.seconds, "How long to measure for; by default 1")
        ->check(between(0.0, 3600.0))
        ->option_text("S");
    command.add_flag("--plan", bench_.plan, "Print the compiled step too");
    add_overrides(command, bench_.overrides, "local.optimizer=adam");
    add_json_flag(command);
    command.footer("Example: redpoll bench builtin:lenet --batch-size 64");
  }

  CLI::App app_;
  std::vector<std::string> names_;
  Action action_;
  bool version_ = false;
  SimulateOptions simulate_;
  CheckOptions check_;
  TrainOptions train_;
  InspectOptions inspect_;
  ConvertOptions convert_;
  BenchOptions bench_;
};

Result<Report> perform(const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    return Error{ErrorKind::kIo, "out of memory"};
  }
}

int print(Result<Report> outcome, bool json, int failure_status) {
  Report report = outcome.ok() ? std::move(*outcome)
                               : Report{Tree::Table{{"error", outcome.error().message}}, "", outcome.error()};
  const std::string output = json ? to_json(report.json) + '\n' : report.text;
  const bool written = std::fwrite(output.data(), 1, output.size(), stdout) == output.size();
  if ((std::fflush(stdout) != 0 || !written) && !report.failure) {
    report.failure = Error{ErrorKind::kIo, "cannot write to standard output"};
  }
  if (!report.failure) return 0;
  std::fprintf(stderr, "redpoll: %s\n", printable(report.failure->message).c_str());
  return report.failure->kind == ErrorKind::kCancelled ? kInterrupted : failure_status;
}

}  // namespace

int run_command_line(std::span<const std::string> arguments) {
  // Looked for here, so that arguments that do not parse get an answer in JSON too.
  const bool json = std::ranges::count(arguments, "--json") > 0;
  CommandLine command_line;
  const Result<Action> action = command_line.parse(arguments);
  if (!action.ok()) return print(action.error(), json, kWrongUsage);
  return print(perform(*action), json, kFailed);
}

}  // namespace redpoll
