// The client for Redpoll's own protocol; see docs/protocol.md.
#include <algorithm>

#include "device/formats/safetensors.h"
#include "device/protocol/flare_client.h"
#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/runner/clients/client.h"
#include "device/runner/protection.h"

namespace redpoll::sdk {
namespace {

using protocol::decode;
using protocol::encode;
using protocol::percent_encoded;

constexpr int64_t kMaxFileBytes = int64_t{1} << 32U;

Verdict refusal_in(const Response& response) {
  Result<protocol::Refusal> refusal = decode<protocol::Refusal>(as_text(response.body));
  if (!refusal.ok()) return malformed_reply(response, refusal.error());
  const std::string& reason = refusal->reason;
  Verdict verdict{Verdict::kFatal, text(quote(reason), ": ", quote(refusal->message)), reason};
  if (reason == "no_such_job") verdict.kind = Verdict::kNoJob;
  if (reason == "device_taken") verdict.kind = Verdict::kIdTaken;
  if (reason == "unknown_task" || reason == "no_such_version") verdict.kind = Verdict::kTaskGone;
  if (response.status == 401) verdict.kind = Verdict::kUnauthorized;
  return verdict;
}

// The credential goes wherever the path leads, so it must not be able to change the URL's host.
Status check_path(const std::string& path) {
  const bool is_plain =
      std::ranges::all_of(path, [](char character) { return character > ' ' && character <= '~'; });
  return path.starts_with("/v1/") && is_plain ? Status() : invalid(quote(path), " is no path of a file");
}

Status check_files(const Assignment& offer) {
  const protocol::Download* changes = offer.sparse.changes ? &*offer.sparse.changes : nullptr;
  for (const protocol::Download* file : {&*offer.program, &offer.weights, changes}) {
    if (file == nullptr) continue;
    RP_TRY(check_path(file->path));
    if (file->bytes < 1 || file->bytes > kMaxFileBytes)
      return invalid("a file cannot have ", file->bytes, " bytes");
  }
  if (!offer.base) return {};
  RP_TRY(check_path(offer.base->path));
  if (!offer.base->url.empty()) RP_TRY(protocol::check_base_url(offer.base->url).within("the base's URL"));
  return validate(offer.base->id);
}

Verdict verdict_on(const Assignment& offer, const Response& response) {
  const Status sound = check_files(offer);
  return sound.ok() ? Verdict{Verdict::kTask} : malformed_reply(response, sound.error());
}

Verdict read_model(const protocol::ModelOffer& model, const Response& response, Assignment& task) {
  task = {.job_id = model.job_id,
          .version = model.version,
          .config = model.config,
          .program = model.program,
          .weights = model.weights,
          .base = model.base,
          .is_model_only = true,
          .offer = response.body};
  return verdict_on(task, response);
}

Verdict read_published(const Response& response, Assignment& task) {
  if (response.status != 200) {
    Verdict verdict = refusal_in(response);
    if (verdict.reason == "no_such_route") verdict.message = "its release publishes no models; upgrade it";
    return verdict;
  }
  const Result<protocol::Published> published = decode<protocol::Published>(as_text(response.body));
  if (!published.ok()) return malformed_reply(response, published.error());
  if (!published->model) {
    task.job_id = published->job_id;
    return {.kind = Verdict::kFinished, .reason = published->tag.empty() ? kNoModel : kSameModel};
  }
  Verdict verdict = read_model(*published->model, response, task);
  task.id = published->tag;
  task.is_candidate = published->is_candidate;
  return verdict;
}

class RedpollClient final : public ProtocolClient {
 public:
  using ProtocolClient::ProtocolClient;

  bool always_joins() const override { return false; }
  uint64_t max_task_bytes() const override { return protocol::kMaxOfferBytes; }

  Headers credentials(bool is_joining) const override {
    const std::string& secret = is_joining ? options_.token : identity_.credential;
    return secret.empty() ? Headers() : Headers{{"Authorization", "Bearer " + secret}};
  }

  Outgoing join_request() const override {
    return json_request("POST", job_path(options_.job) + "/enrol",
                        encode(protocol::Enrolment{identity_.device, identity_.credential}));
  }

  Verdict read_join(const Response& response) override {
    if (response.status != 200) return refusal_in(response);
    const Result<protocol::Membership> membership = decode<protocol::Membership>(as_text(response.body));
    if (!membership.ok()) return malformed_reply(response, membership.error());
    return {.kind = Verdict::kJoined, .reason = percent_encoded(membership->job_id)};
  }

  Outgoing task_request(const Tree& last, const std::optional<protocol::HeldWeights>& held) const override {
    if (options_.only_fetches) {
      const std::string tag(last.optional_string("tag"));
      return json_request(
          "GET", job_path(options_.job) + "/published" + (tag.empty() ? "" : "?have=" + percent_encoded(tag)),
          "");
    }
    protocol::TaskRequest request{.can_evaluate = options_.can_evaluate && !has_demands(options_),
                                  .is_new_run = is_new_run_,
                                  .takes_base = true,
                                  .held = held,
                                  .wants_final = options_.keeps_model};
    for (const auto& [key, value] : *options_.info.as<Tree::Table>())
      request.info[key] = *value.as<std::string>();
    return json_request("POST", job_path(options_.job) + "/check-in", encode(request));
  }

  Verdict read_task(Response& response, Assignment& task) override {
    if (options_.only_fetches) return read_published(response, task);
    if (response.status != 200) return refusal_in(response);
    Result<protocol::TaskReply> reply = decode<protocol::TaskReply>(as_text(response.body));
    if (!reply.ok()) return malformed_reply(response, reply.error());
    if (const auto* wait = std::get_if<protocol::Wait>(&*reply))
      return {.kind = Verdict::kWait,
              .message = wait->message,
              .reason = wait->reason,
              .wait = wait->retry_after};
    if (const auto* farewell = std::get_if<protocol::JobDone>(&*reply)) {
      if (farewell->final_model && options_.keeps_model)
        return read_model(*farewell->final_model, response, task);
      return {.kind = Verdict::kFinished, .reason = farewell->reason};
    }
    is_new_run_ = false;
    auto& offer = *std::get_if<protocol::TaskOffer>(&*reply);
    task = {.id = text(offer.id),
            .name = offer.name,
            .job_id = offer.job_id,
            .version = offer.version,
            .seed = offer.seed,
            .time_left = offer.time_left,
            .local = offer.local,
            .config = std::move(offer.config),
            .program = offer.program,
            .weights = offer.weights,
            .base = offer.base,
            .sparse = offer.sparse.value_or(protocol::SparseOffer()),
            .offer = response.body};
    return verdict_on(task, response);
  }

  Verdict read_receipt(const Response& response) const override {
    if (response.status != 200) return refusal_in(response);
    const Result<protocol::Receipt> receipt = decode<protocol::Receipt>(as_text(response.body));
    return receipt.ok() ? Verdict{.kind = Verdict::kReceipt, .reason = receipt->outcome}
                        : malformed_reply(response, receipt.error());
  }

  Result<Dxo> decode_task(Assignment& task, LoadedModel& loaded) const override {
    NamedTensors tensors = RP_TRY(protocol::decode_weights(task.payload, *loaded.model, loaded.layout));
    return task_dxo(std::move(tensors), loaded.layout, task.version, *task.local);
  }

  Result<Outgoing> encode_result(const Assignment& task, const LoadedModel& /*loaded*/, const Dxo& /*given*/,
                                 const Dxo& result) const override {
    if (result.kind == kMetrics) {
      Score score = RP_TRY(score_in(result));
      // A breakdown tells which labels the device has, which masking is there to hide.
      const Tree* terms = task.config.find("upload");
      if (terms != nullptr && RP_TRY(decode<UploadTerms>(to_json(*terms))).is_masked()) score.breakdown = {};
      return json_request("PUT", task_path(task) + "/score", encode(score));
    }
    SafetensorsView update;
    update.metadata["examples"] = text(examples_in(result));
    if (const Tree* loss = result.meta.find("loss"); loss != nullptr && loss->number())
      update.metadata["loss"] = to_json(*loss);
    for (const NamedTensors* tensors : {&result.weights, &result.buffers}) {
      for (const auto& [name, tensor] : *tensors)
        update.tensors.push_back({name, tensor.dtype(), tensor.shape(), tensor.bytes()});
    }
    return update_request(task, write_safetensors_view(update));
  }

  Outgoing update_request(const Assignment& task, Bytes update) const override {
    return {"PUT", task_path(task) + "/update", "application/octet-stream", std::move(update)};
  }

  std::optional<Outgoing> decline(const Assignment& task, const protocol::TaskDecline& why) const override {
    return json_request("POST", task_path(task) + "/decline", encode(why));
  }

 private:
  static std::string job_path(const std::string& job) { return "/v1/jobs/" + percent_encoded(job); }
  static std::string task_path(const Assignment& task) {
    return text(job_path(task.job_id), "/tasks/", task.id);
  }

  bool is_new_run_ = true;  // until its first task
};

}  // namespace

std::unique_ptr<ProtocolClient> make_redpoll_client(const RunnerOptions& options, const Identity& identity) {
  return std::make_unique<RedpollClient>(options, identity);
}

}  // namespace redpoll::sdk
