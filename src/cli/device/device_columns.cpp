#include "cli/device/device_columns.h"

#include "cli/output/terminal.h"
#include "device/data/fit.h"
#include "device/data/tables/table_inputs.h"
#include "device/protocol/flare_client.h"
#include "device/protocol/json_messages.h"
#include "device/runner/protection.h"
#include "host/readers/load.h"
#include "services/server/core/columns.h"

namespace redpoll {

ColumnsClient::ColumnsClient(sdk::Transport& transport, const sdk::RunnerOptions& options,
                             const sdk::AbortSignal& abort)
    : transport_(transport),
      abort_(abort),
      speaks_our_protocol_(options.protocol == sdk::Protocol::kRedpoll),
      has_demands_(sdk::has_demands(options)),
      pins_keys_(!options.owner_keys.empty()) {}

sdk::Response ColumnsClient::send(const sdk::Request& request, const sdk::AbortSignal& abort) {
  for (const auto& header : request.headers) {
    if (header.first == "Authorization") authorization_ = header.second;
  }
  return transport_.send(request, abort);
}

Result<std::optional<DataDescription>> ColumnsClient::propose(const DataDescription& own) {
  const std::string body = proposal_of(own);
  if (body.size() > kMaxColumnsBytes) {
    return invalid("the names of the table's columns take more than ", kMaxColumnsBytes,
                   " bytes; give the server a table with that header, as evaluation.data");
  }
  const sdk::Response reply =
      transport_.send({.method = "POST",
                       .path = text("/v1/jobs/", protocol::percent_encoded(job_id_), "/columns"),
                       .headers = {{"Authorization", authorization_}, {"Content-Type", "application/json"}},
                       .body = bytes_of(body),
                       .max_reply_bytes = kMaxColumnsBytes},
                      abort_);
  if (reply.status == 200 && !reply.failure)
    return std::optional(RP_TRY(read_columns(as_text(reply.body)).within("the job's columns")));

  const Result<protocol::Refusal> refusal = protocol::decode<protocol::Refusal>(as_text(reply.body));
  const std::string reason = refusal.ok() ? refusal->reason : "";
  if (reason == "no_such_route" || reason == "by_position") return std::nullopt;
  const std::string cause = reply.failure  ? reply.failure->message
                            : refusal.ok() ? quote(refusal->message)
                                           : text("HTTP ", reply.status);
  // The runner deals with each of these when it next asks for a task.
  const bool may_pass = reply.failure || reply.status >= 500 || reply.status == 401 || reply.status == 408 ||
                        reply.status == 429 || reason == "no_such_job";
  if (!may_pass) return invalid("the server refused the table's columns: ", cause);
  say("warning: the job's columns could not be fetched: " + cause);
  return Error{ErrorKind::kCancelled, cause};
}

Result<DataDescription> ColumnsClient::agree(const LoadedData* table, bool may_propose) {
  const std::optional<DataDescription> kept = RP_TRY(propose({}));
  if (!kept && table != nullptr)
    say("warning: the server takes this job's columns by position, and not by name");
  if (!kept || !kept->features.empty() || table == nullptr) return kept.value_or(DataDescription());
  if (!may_propose) {
    return invalid(
        table->dataset->name(), ": the job names no columns, and its server may not learn them from ",
        "one device; list data.features in the job. This table has ", features_text(table->features));
  }
  return RP_TRY(propose({.features = table->features, .labels = table->label_columns}))
      .value_or(DataDescription());
}

Result<LoadedData> ColumnsClient::read_by_name(DataRequest request, const sdk::Context& context) {
  const Model& model = *request.model;
  Result<LoadedData> own = load_data(request);
  const bool job_names_columns =
      !model.data.features.empty() || context.data_settings.find("features") != nullptr;
  if (!speaks_our_protocol_ || job_names_columns || (own.ok() && own->features.empty())) return own;

  // A table that cannot be read by position may yet be read by name, so a failure is no reason to stop here.
  const bool has_header = own.ok() && !own->features.back().name.empty();
  const bool is_protected =
      has_demands_ || pins_keys_ || context.upload.is_private || context.upload.is_masked();
  if (is_protected && (!has_header || !request.options.features.empty())) return own;
  if (pins_keys_) {
    return invalid(
        own->dataset->name(), ": the signed job names no columns, and with --owner-keys its server ",
        "may not choose them; list data.features in the job. This table has ", features_text(own->features));
  }
  job_id_ = context.job_id;
  Result<DataDescription> columns = agree(has_header ? &*own : nullptr, !is_protected);
  // What is wrong with the table itself says more than that its columns were refused.
  const bool is_unfit =
      !own.ok() || (model.data.transforms.empty() && !fit_layout(*own->dataset, model).ok());
  if (!columns.ok() && columns.error().kind == ErrorKind::kInvalid && is_unfit) return own;
  agreed_ = RP_TRY(std::move(columns));
  if (agreed_.features.empty()) return own;

  own = LoadedData();  // so that the table is not in memory twice
  Model described = model;
  give_columns(described, agreed_);
  request.model = &described;
  return load_data(std::move(request));
}

void ColumnsClient::add_columns_to(Model& model) {
  // A device whose table has no header may have asked before any other proposed.
  if (!job_id_.empty() && agreed_.features.empty()) {
    if (const Result<DataDescription> kept = agree(nullptr, false); kept.ok()) agreed_ = *kept;
  }
  give_columns(model, agreed_);
}

}  // namespace redpoll
