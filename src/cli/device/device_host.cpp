#include "cli/device/device_host.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "cli/output/terminal.h"
#include "device/data/fit.h"
#include "device/task/trial.h"
#include "host/readers/load.h"
#include "host/setup/job_setup.h"
#include "host/simulator/devices/fleet.h"

namespace redpoll {
namespace {

using SteadyClock = std::chrono::steady_clock;

class CurlTransport final : public sdk::Transport {
 public:
  CurlTransport(HttpClient::Options options, bool keeps_connection)
      : options_(std::move(options)), keeps_connection_(keeps_connection) {
    options_.cancelled = [this] { return abort_->triggered() || SteadyClock::now() > deadline_; };
  }

  Status open() {
    if (!client_ || !keeps_connection_) client_ = RP_TRY(HttpClient::create(options_));
    return {};
  }

  sdk::Response send(const sdk::Request& request, const sdk::AbortSignal& abort) override {
    if (const Status opened = request.origin.empty() ? open() : open_other(request.origin); !opened.ok())
      return {.failure = opened.error(), .is_unsent = true};
    HttpClient& client = request.origin.empty() ? *client_ : *other_;
    abort_ = &abort;
    deadline_ =
        request.timeout.count() > 0 ? SteadyClock::now() + request.timeout : SteadyClock::time_point::max();
    HttpRequest outgoing{request.method, request.path, request.headers, request.body,
                         request.max_reply_bytes};
    outgoing.is_sent_once = request.method == "PUT";  // the runner sizes an upload's parts by its cuts
    Result<HttpReply> reply = client.send(outgoing);
    if (!reply.ok()) return {.failure = reply.error(), .is_unsent = client.was_unsent()};
    return {reply->status, std::move(reply->headers), std::move(reply->body), std::move(reply->cut)};
  }

 private:
  Status open_other(const std::string& origin) {
    HttpClient::Options options = options_;
    options.server = origin;
    if (!other_ || other_->server() != origin) other_ = RP_TRY(HttpClient::create(std::move(options)));
    return {};
  }

  HttpClient::Options options_;
  bool keeps_connection_;
  std::optional<HttpClient> client_;
  std::optional<HttpClient> other_;  // for a base that is not on the server
  const sdk::AbortSignal* abort_ = nullptr;
  SteadyClock::time_point deadline_;
};

// Training would find a bad value too, but not its line.
Status check_values(const std::shared_ptr<const Dataset>& examples, const sdk::Context& context) {
  // Examples that do not fit may yet do so once they are transformed.
  if (examples->size() == 0 || !fit_layout(*examples, *context.model).ok()) return {};
  if (context.memory_ceiling > 0) {  // which a trial might pass before the task is measured
    RP_TRY(check_examples(*examples, *context.model));
    return {};
  }
  Trainer trainer = RP_TRY(Trainer::create(context.model));
  return check_examples_by_trial(trainer, {&examples, 1});
}

class FileSource final : public sdk::DataSource {
 public:
  FileSource(DeviceFiles files, ColumnsClient& columns) : files_(std::move(files)), columns_(columns) {}

  // A share is read at once, as its job file says how.
  Status read_share(const std::string& device) {
    if (!files_.share_of) return {};
    const Job& job = *files_.share_of;
    // The model's file need not be here, unless images are to be scaled for it.
    const Result<std::shared_ptr<const Model>> model = prepare_model(job);
    const LoadedData whole = RP_TRY(load_data(
        {.source = files_.training, .options = job.data, .model = model.ok() ? model->get() : nullptr}));
    Share share = RP_TRY(share_of(job, whole, device));
    training_.examples = std::move(share.training);
    if (files_.held_out.empty()) held_out_.examples = std::move(share.held_out);
    return {};
  }

  bool has_held_out() const { return !files_.held_out.empty() || held_out_.examples; }

  Result<std::shared_ptr<sdk::Dataset>> get_dataset(std::string_view type, sdk::Context& context) override {
    const bool is_training = type == "train";
    Kept& kept = is_training ? training_ : held_out_;
    if (!kept.examples) {
      Result<LoadedData> loaded = read(is_training, context);
      if (!loaded.ok()) context.decline_reason = "no_data";
      kept.examples = RP_TRY(std::move(loaded)).dataset;
    }
    if (!std::exchange(kept.is_checked, true)) RP_TRY(check_values(kept.examples, context));
    return sdk::dataset_of(kept.examples);
  }

 private:
  struct Kept {
    std::shared_ptr<const Dataset> examples;
    bool is_checked = false;
  };

  Result<LoadedData> read(bool is_training, const sdk::Context& context) const {
    Job settings = RP_TRY(job_from_tree(Tree::Table{{"data", context.data_settings}},
                                        {"the job's settings", "", files_.overrides}));
    if (!files_.label.empty()) settings.data.labels = {files_.label};
    LoadedData loaded =
        RP_TRY(columns_.read_by_name({.source = is_training ? files_.training : files_.held_out,
                                      .options = settings.data,
                                      .part = is_training ? DataPart::kTrain : DataPart::kTest,
                                      .model = context.model.get(),
                                      .may_choose_order = false},
                                     context));
    for (const std::string& warning : loaded.warnings) say("warning: " + warning);
    return loaded;
  }

  DeviceFiles files_;
  ColumnsClient& columns_;
  Kept training_;
  Kept held_out_;
};

Status check_is_there(const std::string& source) {
  if (source.empty() || is_named_data(source) || source.ends_with(":train") || source.ends_with(":test") ||
      ::access(source.c_str(), R_OK) == 0) {
    return {};
  }
  return Error{ErrorKind::kNotFound, text(source, ": cannot read: ", std::generic_category().message(errno))};
}

}  // namespace

Result<std::unique_ptr<sdk::Transport>> curl_transport(HttpClient::Options options, bool keeps_connection) {
  auto transport = std::make_unique<CurlTransport>(std::move(options), keeps_connection);
  RP_TRY(transport->open());
  return transport;
}

Status use_files(DeviceFiles files, ColumnsClient& columns, sdk::RunnerOptions& runner) {
  RP_TRY(check_is_there(files.training));
  RP_TRY(check_is_there(files.held_out));
  const auto source = std::make_shared<FileSource>(std::move(files), columns);
  RP_TRY(source->read_share(runner.device));
  runner.data_source = source;
  runner.can_evaluate = source->has_held_out();
  return {};
}

}  // namespace redpoll
