// `redpoll device`: one real device, which trains on files.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "cli/device/device_host.h"
#include "cli/output/format.h"
#include "cli/output/terminal.h"
#include "cli/shared.h"
#include "cli/usage.h"
#include "host/interop/model_io.h"
#include "host/job/device_config.h"
#include "host/setup/job_setup.h"
#include "services/common/secrets.h"

namespace redpoll {
namespace {

#ifdef __APPLE__
constexpr const char* kPlatform = "macos";
#else
constexpr const char* kPlatform = "linux";
#endif

struct DeviceOptions {
  HttpClient::Options http;
  sdk::RunnerOptions runner;
  DeviceFiles files;
  std::string share_of;
  std::string model;
  std::string state;
  std::string out;
  std::string token_file;
  std::vector<std::string> info;
  bool once = false;
  bool is_offline = false;
  bool keeps_no_state = false;
};

sdk::AbortSignal interruption;

// A second signal ends the process.
void stop_at_signals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { interruption.trigger(); };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
}

// glibc otherwise learns to keep large blocks once they are freed, and a waiting device would hold a task's.
void return_large_blocks() {
#ifdef __GLIBC__
  constexpr int kLarge = 128 << 10;
  ::mallopt(M_MMAP_THRESHOLD, kLarge);
#endif
}

Result<DeviceFiles> files_of(const DeviceOptions& options) {
  DeviceFiles files = options.files;
  std::erase_if(files.overrides,
                [](const std::string& assignment) { return !assignment.starts_with("data."); });
  if (options.share_of.empty()) {
    if (files.training.empty()) return invalid("--data is required, or else --share-of");
    return files;
  }
  if (options.runner.device.empty()) return invalid("--share-of needs --device-id, such as device-0");
  files.share_of = RP_TRY(load_job(options.share_of, options.files.overrides));
  if (!files.label.empty()) files.share_of->data.labels = {files.label};
  if (files.training.empty()) files.training = files.share_of->simulation.data;
  if (files.training.empty())
    return invalid(files.share_of->location_of("simulation.data"), " is missing; or give --data");
  return files;
}

// FLARE's server says nothing of how to train a `weights` job, so `--set local.*` fills in what it leaves
// open.
Status supply_model(const DeviceOptions& options, Job settings, sdk::RunnerOptions& runner) {
  if (runner.protocol != sdk::Protocol::kFlare)
    return invalid("--model is for --protocol flare; our own protocol sends the model");
  settings.model = options.model;
  runner.model = RP_TRY(prepare_model(settings));
  const Tree config = device_config(Job(), RP_TRY(local_training(settings, *runner.model)));
  const Tree::Table defaults =
      *config.find_as<Tree::List>("components")->front().find_as<Tree::Table>("args");
  runner.registry.add("Trainer.DLTrainer",
                      [defaults, builtin = runner.registry](const sdk::Arguments& given) {
                        Tree::Table arguments = *given.tree.as<Tree::Table>();
                        for (const auto& entry : defaults) {
                          if (given.tree.find(entry.first) == nullptr) arguments.push_back(entry);
                        }
                        return builtin.create("Trainer.DLTrainer", {arguments, given.components});
                      });
  return {};
}

Status check_fetch(const DeviceOptions& options) {
  if (!options.runner.only_fetches) return options.is_offline ? invalid("--offline needs --fetch") : Status();
  if (options.out.empty()) return invalid("--fetch needs --out FILE");
  if (options.once || !options.files.training.empty() || !options.files.held_out.empty() ||
      !options.share_of.empty())
    return invalid("--fetch does not train, so it takes no --data, --held-out, --share-of or --once");
  return {};
}

// A file is read again for each enrolment. A pipe can be read only once.
Status use_token_file(const std::string& path, sdk::RunnerOptions& runner) {
  std::string token = RP_TRY(read_token_file(path));
  RP_TRY(sdk::check_token(token));
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    runner.token = std::move(token);
    return {};
  }
  // The file may be away while it is replaced, or have been removed as a secret should be.
  runner.fresh_token = [path, token]() mutable -> Result<std::string> {
    if (Result<std::string> read = read_token_file(path); read.ok()) token = std::move(*read);
    return token;
  };
  return {};
}

Result<sdk::RunnerOptions> runner_options(const DeviceOptions& options, ColumnsClient& columns) {
  const DeviceFiles& files = options.files;
  const Job settings =
      RP_TRY(!options.model.empty()
                 ? job_from_overrides(files.overrides, files.label, {"data.", "loss", "trainable", "local."})
             : options.share_of.empty() ? job_from_overrides(files.overrides, files.label, {"data."})
                                        : Job());
  sdk::RunnerOptions runner = options.runner;
  if (!options.model.empty()) RP_TRY(supply_model(options, settings, runner));
  for (const char* key : {"data.transforms", "data.standardize", "data.classes"}) {
    if (settings.has(key) && options.model.empty())
      return invalid(settings.location_of(key), " is the job's to say, and not a device's");
  }
  RP_TRY(check_fetch(options));
  if (!runner.only_fetches) RP_TRY(use_files(RP_TRY(files_of(options)), columns, runner));
  runner.keeps_model = !options.out.empty();
  if (runner.keeps_model) RP_TRY(save_format_of(options.out));
  if (!options.token_file.empty()) RP_TRY(use_token_file(options.token_file, runner));
  runner.info = Tree::Table{{"platform", kPlatform}, {"app_name", "redpoll"}};
  for (const std::string& entry : options.info) {
    const size_t sign = entry.find('=');
    if (sign == std::string::npos) return invalid("--info takes KEY=VALUE, but is ", quote(entry));
    runner.info[entry.substr(0, sign)] = entry.substr(sign + 1);
  }
  runner.abort = &interruption;
  return runner;
}

Result<Report> report_of(const sdk::Outcome& outcome) {
  if (outcome.ending == sdk::Ending::kFailed) return *outcome.error;
  if (outcome.ending == sdk::Ending::kStopped) return Error{ErrorKind::kCancelled, "interrupted"};
  const bool is_finished = outcome.ending == sdk::Ending::kFinished;
  return Report{
      Tree::Table{{"device", outcome.device},
                  {"finished", is_finished},
                  {"reason", outcome.reason},
                  {"tasks", outcome.tasks},
                  {"accepted", outcome.accepted},
                  {"declined", outcome.declined},
                  {"epsilon", outcome.epsilon},
                  {"turns", outcome.turns},
                  {"version", outcome.model_version < 0 ? Tree() : Tree(outcome.model_version)},
                  {"retry_after_ms", outcome.retry_after.count()},
                  {"last_error", outcome.error ? Tree(outcome.error->message) : Tree()}},
      text(is_finished ? "The job has no more for " : "The job goes on for ", quote(outcome.device),
           outcome.reason.empty() ? "" : text(" (", printable(outcome.reason), ")"), ": ",
           counted(outcome.tasks, "task"), ", ", grouped(outcome.accepted), " accepted",
           outcome.epsilon > 0 ? text("; it has spent an epsilon of ", outcome.epsilon, " in all") : "",
           "\n")};
}

Readers readers_of_model(const sdk::Runner& runner) {
  return runner.has_private_layers() ? Readers::kOwner : Readers::kUsual;
}

// A fetch that fails is only a warning while there is a kept model.
Result<Report> fetch_published(const DeviceOptions& options, sdk::Runner& runner, sdk::Transport& transport) {
  const sdk::Outcome outcome = options.is_offline ? runner.outcome() : runner.run(transport);
  const bool has_failed = outcome.ending == sdk::Ending::kFailed;
  if (outcome.ending == sdk::Ending::kStopped || (has_failed && outcome.model_version < 0))
    return report_of(outcome);
  if (outcome.model_version < 0 && !options.is_offline)
    return Error{ErrorKind::kNotFound,
                 text("the job ", quote(options.runner.job),
                      " has published no model for this device; see `redpoll job publish`")};
  if (has_failed) say("warning: " + outcome.error->message);
  const Model model = RP_TRY(runner.model());
  RP_TRY(save_model(model, options.out, {}, readers_of_model(runner)));
  const bool is_new = outcome.reason == "new";
  return Report{Tree::Table{{"device", outcome.device},
                            {"job_id", outcome.model_job_id},
                            {"version", outcome.model_version},
                            {"new", is_new},
                            {"error", has_failed ? Tree(outcome.error->message) : Tree()}},
                text("Saved version ", outcome.model_version,
                     is_new ? ", which is new, as " : ", which was kept, as ", printable(options.out), "\n")};
}

Result<Report> device_command(const DeviceOptions& options) {
  return_large_blocks();
  const std::unique_ptr<sdk::Transport> transport =
      RP_TRY(curl_transport(options.http, options.runner.protocol == sdk::Protocol::kRedpoll));
  ColumnsClient client(*transport, options.runner, interruption);
  sdk::RunnerOptions settings = RP_TRY(runner_options(options, client));
  sdk::Host host;
  host.log = [](sdk::Severity severity, std::string_view message) {
    if (severity == sdk::Severity::kInfo) say(std::string(message));
    if (severity == sdk::Severity::kWarning) say(text("warning: ", message));
  };
  if (!options.state.empty()) {
    if (options.keeps_no_state) return invalid("give --state or --no-state, and not both");
    host.storage = RP_TRY(sdk::folder_storage(options.state, settings.only_fetches));
  } else if (!options.keeps_no_state) {
    RP_TRY(sdk::use_default_storage(host, options.http.server, settings.job, settings.device,
                                    settings.only_fetches));
  }
  stop_at_signals();
  sdk::Runner runner = RP_TRY(sdk::Runner::create(std::move(settings), std::move(host)));
  if (options.runner.only_fetches) return fetch_published(options, runner, client);
  const sdk::Outcome outcome = options.once ? runner.run_once(client) : runner.run(client);
  if (!options.out.empty()) {
    Result<Model> model = runner.model();
    if (model.ok()) client.add_columns_to(*model);
    if (model.ok()) RP_TRY(save_model(*model, options.out, {}, readers_of_model(runner)));
    if (!model.ok()) say(text("warning: nothing was saved: ", model.error().message));
  }
  return report_of(outcome);
}

// An argument, in the form that `set_field` takes. A time without a unit is in seconds, and is cut to a year.
Result<Tree> value_for(const Option& option, const std::string& written) {
  if (option.name == "memory_ceiling" || option.name == "base_budget")
    return Tree(RP_TRY(size_in_bytes(written)));
  if (std::holds_alternative<FlagField>(option.field)) return parse_json(written);
  const Result<double> number = Command::number_between(written, -kLargestFloat, kLargestFloat);
  if (!number.ok() || std::holds_alternative<TextField>(option.field)) return Tree(written);
  if (!std::holds_alternative<DurationField>(option.field)) return Tree(*number);
  if (*number < 0) return invalid("cannot be negative, but is ", quote(written));
  constexpr double kMaxSeconds = 365 * 24 * 3600;
  return Tree(text(static_cast<int64_t>(std::ceil(1000 * std::min(*number, kMaxSeconds))), "ms"));
}

// Each of the runner's options is a flag of the same name, such as --device-id, but for these.
constexpr std::pair<std::string_view, const char*> kOwnUsages[] = {
    {"memory_ceiling", "--max-memory SIZE"},
    {"threads", "--threads N"},
    {"base_budget", "--base-budget SIZE"},
    {"bundled_base", "--bundled-base PATH"},
    {"failure_limit", "--max-failures N"},
    {"longest_wait", "--max-wait TIME"},
    // `declare_device` has flags of its own for these.
    {"job", ""},
    {"token", ""},
    {"info", ""},
    {"keeps_model", ""}};

std::string usage_of(const Option& option) {
  for (const auto& [name, usage] : kOwnUsages) {
    if (name == option.name) return usage;
  }
  std::string flag = "--" + option.name;
  std::ranges::replace(flag, '_', '-');
  return flag + (std::holds_alternative<DurationField>(option.field) ? " TIME" : " VALUE");
}

void declare_runner_options(Command& command, sdk::RunnerOptions& runner) {
  for (const Option& option : options_of(runner)) {
    const std::string usage = usage_of(option);
    if (usage.empty()) continue;
    command.custom(usage, std::string(option.help), [option](const std::string& written) -> Status {
      return set_field(option.field, RP_TRY(value_for(option, written)));
    });
  }
}

}  // namespace

void declare_device(Command& redpoll) {
  Command command = redpoll.command(
      "device", "Act as one real device until its job ends",
      "device --server http://127.0.0.1:4321 --job fashion --data mine.csv --token-file job.token");
  DeviceOptions& options = command.runs(device_command);
  command.required("--server URL", options.http.server, "Such as https://example.com:4321");
  command.required("--job NAME", options.runner.job, "The job to join");
  command.optional("--data DATA", options.files.training, "This device's examples");
  command.label(options.files.label);
  command.optional("--held-out DATA", options.files.held_out, "Its examples for evaluation tasks");
  command.optional("--share-of JOB", options.share_of,
                   "Train on what this job file's simulation gives to --device-id");
  command.optional("--state DIR", options.state,
                   "For its identity and unsent work; by default in ~/.local/state/redpoll");
  command.flag("--no-state", options.keeps_no_state, "Be a new device that keeps nothing");
  command.optional("--out FILE", options.out, "Save its latest or the final model, with its private layers");
  command.flag("--fetch", options.runner.only_fetches, "Do not train, but save the published model as --out");
  command.flag("--offline", options.is_offline,
               "With --fetch: ask no server, and save the model that is kept");
  command.optional("--token-file FILE", options.token_file,
                   "The job's enrolment token, or a JWT; read again when that expires");
  command.optional("--ca-file FILE", options.http.ca_file, "A private authority's certificate, in PEM");
  command.flag("--allow-plain-http", options.http.allow_plain_http,
               "Talk to a server beyond loopback without TLS");
  command.optional("--model MODEL", options.model, "For FLARE's weights payload, which has no program");
  command.overrides(options.files.overrides, "data.header=false");
  command.repeated("--info KEY=VALUE", options.info, "What it says of itself, such as app_version=2.1");
  command.flag("--once", options.once, "Do at most one task, and never wait");
  declare_runner_options(command, options.runner);
}

}  // namespace redpoll
