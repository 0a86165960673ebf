// Redpoll's own protocol.
#include <algorithm>

#include "device/formats/safetensors.h"
#include "device/protocol/flare_client.h"
#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/runner/clients/client.h"
#include "device/runner/demands.h"

namespace redpoll::sdk {
namespace {

using protocol::decode;
using protocol::encode;
using protocol::percent_encoded;

constexpr int64_t kMaxFileBytes = int64_t{1} << 32U;

Verdict refusal_in(const Response& response) {
  Result<protocol::Refusal> refusal = decode<protocol::Refusal>(as_text(response.body));
  if (!refusal.ok()) return foreign(response, refusal.error());
  const std::string& reason = refusal->reason;
  Verdict verdict{Verdict::kFatal, text(quote(reason), ": ", quote(refusal->message)), reason};
  if (reason == "no_such_job") verdict.kind = Verdict::kNoJob;
  if (reason == "device_taken") verdict.kind = Verdict::kIdTaken;
  if (reason == "unknown_task" || reason == "no_such_version") verdict.kind = Verdict::kGone;
  if (response.status == 401) verdict.kind = Verdict::kUnauthorized;
  return verdict;
}

// The credential goes wherever the path leads, so it must not be able to change the URL's host.
Status check_file(const protocol::Download& file) {
  const bool is_plain =
      std::ranges::all_of(file.path, [](char letter) { return letter > ' ' && letter <= '~'; });
  if (!file.path.starts_with("/v1/") || !is_plain) return invalid(quote(file.path), " is no path of a file");
  if (file.bytes < 1 || file.bytes > kMaxFileBytes)
    return invalid("a file cannot have ", file.bytes, " bytes");
  return {};
}

class OurDialect final : public Dialect {
 public:
  OurDialect(const RunnerOptions& options, const Identity& identity)
      : options_(options), identity_(identity) {}

  bool always_joins() const override { return false; }
  Headers credentials() const override { return {{"Authorization", "Bearer " + identity_.credential}}; }
  uint64_t max_task_bytes() const override { return kMaxReplyBytes; }

  Request join(Bytes& body) const override {
    protocol::append_letters(body, encode(protocol::Enrolment{identity_.device, identity_.credential}));
    Request request{"POST", job_path(options_.job) + "/enrol"};
    if (!options_.token.empty()) request.headers.emplace_back("Authorization", "Bearer " + options_.token);
    return request;
  }

  Verdict read_join(const Response& response) override {
    if (response.status != 200) return refusal_in(response);
    const Result<protocol::Membership> membership = decode<protocol::Membership>(as_text(response.body));
    return membership.ok() ? Verdict{Verdict::kJoined} : foreign(response, membership.error());
  }

  Letter ask(const Tree& /*last*/) const override {
    return json_letter("POST", job_path(options_.job) + "/check-in",
                       encode(protocol::TaskRequest{
                           options_.info, options_.can_evaluate && !has_demands(options_), is_new_run_}));
  }

  Verdict read_task(Response& response, Assignment& task) const override {
    if (response.status != 200) return refusal_in(response);
    Result<protocol::TaskReply> reply = decode<protocol::TaskReply>(as_text(response.body));
    if (!reply.ok()) return foreign(response, reply.error());
    if (const auto* wait = std::get_if<protocol::Wait>(&*reply))
      return {Verdict::kWait, wait->message, wait->reason, wait->retry_after};
    if (const auto* farewell = std::get_if<protocol::Farewell>(&*reply))
      return {Verdict::kFinished, "", farewell->reason};
    is_new_run_ = false;
    auto& offer = *std::get_if<protocol::TaskOffer>(&*reply);
    for (const protocol::Download* file : {&offer.program, &offer.weights}) {
      if (const Status sound = check_file(*file); !sound.ok()) return foreign(response, sound.error());
    }
    task = {text(offer.id), offer.name,      offer.job_id, offer.version,
            offer.seed,     offer.time_left, offer.local,  std::move(offer.config),
            offer.program,  offer.weights};
    return {Verdict::kTask};
  }

  Verdict read_receipt(const Response& response) const override {
    if (response.status != 200) {
      Verdict verdict = refusal_in(response);
      if (verdict.kind == Verdict::kFatal && response.status != 403) verdict.kind = Verdict::kRefused;
      return verdict;
    }
    const Result<protocol::Receipt> receipt = decode<protocol::Receipt>(as_text(response.body));
    return receipt.ok() ? Verdict{Verdict::kReceipt, "", receipt->outcome}
                        : foreign(response, receipt.error());
  }

  Result<Dxo> open(Assignment& task, LoadedModel& loaded) const override {
    NamedTensors tensors = RP_TRY(protocol::decode_weights(task.payload, *loaded.model, loaded.layout));
    return task_dxo(std::move(tensors), loaded.layout, task.version, *task.local);
  }

  Result<Letter> seal(const Assignment& task, const LoadedModel& /*loaded*/, const Dxo& /*given*/,
                      const Dxo& result) const override {
    if (result.kind == kMetrics) {
      Score score = RP_TRY(score_in(result));
      // A breakdown tells which labels the device has, which masking is there to hide.
      const Tree* terms = task.config.find("upload");
      if (terms != nullptr && RP_TRY(decode<UploadTerms>(to_json(*terms))).is_masked()) score.breakdown = {};
      return json_letter("PUT", task_path(task) + "/score", encode(score));
    }
    SafetensorsView update;
    update.metadata["examples"] = text(examples_in(result));
    if (const Tree* loss = result.meta.find("loss"); loss != nullptr && loss->number())
      update.metadata["loss"] = to_json(*loss);
    for (const NamedTensors* tensors : {&result.weights, &result.buffers}) {
      for (const auto& [name, tensor] : *tensors)
        update.tensors.push_back({name, tensor.dtype(), tensor.shape(), tensor.bytes()});
    }
    return carry(task, write_safetensors_view(update));
  }

  Letter carry(const Assignment& task, Bytes update) const override {
    return {"PUT", task_path(task) + "/update", "application/octet-stream", std::move(update)};
  }

  std::optional<Letter> decline(const Assignment& task, const protocol::Declination& why) const override {
    return json_letter("POST", task_path(task) + "/decline", encode(why));
  }

 private:
  static std::string job_path(const std::string& job) { return "/v1/jobs/" + percent_encoded(job); }
  static std::string task_path(const Assignment& task) {
    return text(job_path(task.job_id), "/tasks/", task.id);
  }

  const RunnerOptions& options_;
  mutable bool is_new_run_ = true;
  const Identity& identity_;
};

}  // namespace

std::unique_ptr<Dialect> our_dialect(const RunnerOptions& options, const Identity& identity) {
  return std::make_unique<OurDialect>(options, identity);
}

}  // namespace redpoll::sdk
