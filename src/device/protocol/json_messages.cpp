#include "device/protocol/json_messages.h"

#include <algorithm>
#include <array>

#include "device/protocol/fields.h"

namespace redpoll::protocol {
namespace {

constexpr size_t kMaxReplyBytes = 1 << 18;
constexpr const char* kSmallestBatch = "smallest_batch";
constexpr std::array<const char*, 3> kStatuses = {"task", "retry", "done"};  // as in `TaskReply`

// Each `list` names a message's keys once, for a writer, which gets it const, and for a reader.
template <class Given, class Message>
concept Is = std::same_as<std::remove_const_t<Given>, Message>;

void list(auto& fields, Is<Enrolment> auto& message) {
  fields.required("device", message.device);
  fields.optional("credential", message.credential);
}

void list(auto& fields, Is<Membership> auto& message) {
  fields.required("job_id", message.job_id);
  fields.required("job_name", message.job_name);
  fields.required("device", message.device);
  fields.required("credential", message.credential);
}

void list(auto& fields, Is<TaskRequest> auto& message) {
  fields.optional("info", message.info);
  fields.optional("can_evaluate", message.can_evaluate);
  fields.optional("is_new_run", message.is_new_run);
  fields.optional("takes_base", message.takes_base);
  fields.optional_object("held", message.held, [](auto& inner, auto& held) {
    inner.required("job_id", held.job_id);
    inner.required("version", held.version);
  });
  fields.optional("wants_final", message.wants_final);
}

void list(auto& fields, Is<Download> auto& download) {
  fields.required("path", download.path);
  fields.required("bytes", download.bytes);
  fields.required("crc32", download.crc32);
}

void list(auto& fields, Is<SparseOffer> auto& sparse) {
  fields.optional("uploads", sparse.uploads);
  fields.optional("downloads", sparse.downloads);
  fields.optional_object("changes", sparse.changes, [](auto& inner, auto& file) { list(inner, file); });
}

void list(auto& fields, Is<BaseDownload> auto& base) {
  fields.required("sha256", base.id.sha256);
  fields.required("bytes", base.id.bytes);
  fields.required("path", base.path);
  fields.optional("url", base.url);
}

void list(FieldWriter& fields, const LocalTraining& local) {
  for (const auto& [name, value] : write_options(local)) fields.required(name.c_str(), value);
  for (const auto& [name, value] : write_job_options(local)) fields.required(name.c_str(), value);
  fields.optional(kSmallestBatch, local.batching.smallest);
}

// Unlike other keys, an option that is unknown is refused: the device would not train as the job says.
void list(FieldReader& fields, LocalTraining& local) {
  for (const char* key : {"epochs", "batch_size", "optimizer", "learning_rate"}) fields.require(key);
  fields.optional(kSmallestBatch, local.batching.smallest);
  OptionList options = options_of(local);
  append_options(options, "", job_options_of(local));
  for (const auto& [name, value] : fields.entries()) {
    const Status status = name == kSmallestBatch ? Status() : set_option(options, name, value);
    if (!status.ok())
      fields.note(name.c_str(),
                  text("cannot be used (", status.error().message, "); upgrade Redpoll").c_str());
  }
}

void list(auto& outer, Is<TaskOffer> auto& task) {
  outer.object("task", [&](auto& fields) {
    fields.required("id", task.id);
    fields.required("name", task.name);
    fields.required("job_id", task.job_id);
    fields.required("version", task.version);
    fields.required("seed", task.seed);
    fields.required("time_left_ms", task.time_left);
    fields.object("program", [&](auto& inner) { list(inner, task.program); });
    fields.object("weights", [&](auto& inner) { list(inner, task.weights); });
    fields.object("local", [&](auto& inner) { list(inner, task.local); });
    fields.optional("config", task.config);
    fields.optional_object("base", task.base, [](auto& inner, auto& base) { list(inner, base); });
    fields.optional_object("sparse", task.sparse, [](auto& inner, auto& sparse) { list(inner, sparse); });
    fields.optional("signatures", task.signatures);
  });
}

void list(auto& fields, Is<Wait> auto& message) {
  fields.required("reason", message.reason);
  fields.optional("message", message.message);
  fields.required("retry_after_ms", message.retry_after);
}

void list(auto& fields, Is<ModelOffer> auto& model) {
  fields.required("job_id", model.job_id);
  fields.required("version", model.version);
  fields.object("program", [&](auto& inner) { list(inner, model.program); });
  fields.object("weights", [&](auto& inner) { list(inner, model.weights); });
  fields.optional_object("base", model.base, [](auto& inner, auto& base) { list(inner, base); });
  fields.optional("config", model.config);
  fields.optional("signatures", model.signatures);
}

void list(auto& fields, Is<JobDone> auto& message) {
  fields.required("reason", message.reason);
  fields.optional_object("final", message.final_model, [](auto& inner, auto& model) { list(inner, model); });
}

void list(auto& fields, Is<Published> auto& message) {
  fields.required("job_id", message.job_id);
  fields.required("tag", message.tag);
  fields.optional("candidate", message.is_candidate);
  fields.optional_object("model", message.model, [](auto& inner, auto& model) { list(inner, model); });
}

void name_status(FieldWriter& fields, const TaskReply& reply) {
  fields.required("status", kStatuses[reply.index()]);
}

void name_status(FieldReader& fields, TaskReply& reply) {
  std::string status;
  fields.required("status", status);
  if (status == kStatuses[1]) {
    reply = Wait();
  } else if (status == kStatuses[2]) {
    reply = JobDone();
  } else if (status != kStatuses[0]) {
    fields.note("status", "should be task, retry or done");
  }
}

void list(auto& fields, Is<TaskReply> auto& reply) {
  name_status(fields, reply);
  std::visit([&](auto& message) { list(fields, message); }, reply);
}

void list(auto& fields, Is<TaskDecline> auto& message) {
  fields.required("reason", message.reason);
  fields.optional("message", message.message);
}

void list(FieldWriter& fields, const Breakdown& breakdown) {
  if (!breakdown.empty()) fields.optional("breakdown", tree_of(breakdown));
}

void list(FieldReader& fields, Breakdown& breakdown) {
  Tree given;
  fields.optional("breakdown", given);
  Result<Breakdown> read = breakdown_in(given);
  if (!read.ok()) return fields.note("breakdown", text("is wrong: ", read.error().message).c_str());
  breakdown = std::move(*read);
}

void list(auto& fields, Is<Score> auto& score) {
  fields.required("examples", score.examples);
  fields.required("loss_weight", score.loss_weight);
  fields.required("loss_sum", score.loss_sum);
  fields.required("labels", score.labels);
  fields.required("correct", score.correct);
  fields.optional("top_k_labels", score.top_k_labels);
  fields.optional("top_k_correct", score.top_k_correct);
  fields.optional("tokens", score.tokens);
  fields.optional("values", score.values);
  fields.optional("absolute_error_sum", score.absolute_error_sum);
  fields.optional("pairs", score.pairs);
  fields.optional("ordered_pairs", score.ordered_pairs);
  list(fields, score.breakdown);
}

void list_mechanism(auto& fields, auto& limits, auto& blt) {
  fields.required("max_participations", limits.max_rounds);
  fields.required("min_separation", limits.separation);
  fields.required("decays", blt.decays);
  fields.required("scales", blt.scales);
  fields.required("block", blt.block);
}

void list(auto& fields, Is<Guarantee> auto& guarantee) {
  fields.required("noise_multiplier", guarantee.noise_multiplier);
  fields.required("squared_sensitivity", guarantee.squared_sensitivity);
  fields.required("tree_height", guarantee.tree_height);
  list_mechanism(fields, guarantee.limits, guarantee.blt);
  fields.required("rounds", guarantee.rounds);
  fields.required("round", guarantee.round);
  fields.optional("dropped_from", guarantee.dropped_from);
}

void list(auto& fields, Is<MaskingTerms> auto& terms) {
  fields.optional("job_id", terms.job_id);
  fields.optional("unmasker_key", terms.unmasker_key);
  fields.required("threshold", terms.threshold);
  fields.required("narrow", terms.narrow);
  fields.required("ring_bits", terms.ring_bits);
  fields.required("wide", terms.wide);
  fields.required("deviation", terms.deviation);
  fields.required("tree_height", terms.tree_height);
  if (Is<std::remove_reference_t<decltype(fields)>, FieldReader> || terms.is_vouched())
    fields.optional("sensitivity", terms.sensitivity);
  if (terms.is_vouched()) list_mechanism(fields, terms.limits, terms.blt);
}

void list(auto& fields, Is<ScoreTerms> auto& terms) {
  fields.required("copies", terms.copies);
  fields.required("size", terms.size);
  fields.required("metric", terms.metric);
  fields.required("max_loss", terms.max_loss);
  fields.required("max_error", terms.max_error);
}

void list_scores(FieldWriter& fields, const ScoreTerms& terms) {
  if (terms.is_on()) fields.object("scores", [&](FieldWriter& inner) { list(inner, terms); });
}

void list_scores(FieldReader& fields, ScoreTerms& terms) {
  std::optional<ScoreTerms> given;
  fields.optional_object("scores", given, [](FieldReader& inner, ScoreTerms& read) { list(inner, read); });
  terms = given.value_or(ScoreTerms());
}

void list(auto& fields, Is<UploadTerms> auto& terms) {
  fields.required("clip_norm", terms.clip_norm);
  fields.required("first_clip_norm", terms.first_clip_norm);
  fields.required("private", terms.is_private);
  fields.required("weight_cap", terms.weight_cap);
  fields.required("compression", terms.compression);
  fields.required("keep", terms.keep);
  fields.required("step", terms.step);
  fields.object("masking", [&](auto& inner) { list(inner, terms.masking); });
  fields.optional("masks_counters", terms.masks_counters);
  fields.optional("range", terms.range);
  fields.optional("masks_digits", terms.masks_digits);
  list_scores(fields, terms.scores);
}

void list(auto& fields, Is<Receipt> auto& message) {
  fields.required("outcome", message.outcome);
  fields.optional("repeated", message.repeated);
}

void list(auto& outer, Is<Refusal> auto& refusal) {
  outer.object("error", [&](auto& fields) {
    fields.required("reason", refusal.reason);
    fields.required("message", refusal.message);
  });
}

Status check_enrolment(const Enrolment& enrolment) {
  RP_TRY(check_device_id(enrolment.device).within("'device'"));
  constexpr size_t kMinLength = 32;
  constexpr size_t kMaxLength = 128;
  constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  const std::string& credential = enrolment.credential;
  if (credential.empty() || (credential.size() >= kMinLength && credential.size() <= kMaxLength &&
                             credential.find_first_not_of(kAlphabet) == std::string::npos))
    return {};
  return invalid("'credential' should be ", kMinLength, " to ", kMaxLength, " letters, digits, - or _");
}

template <class Message>
std::string write(const Message& message) {
  FieldWriter fields;
  list(fields, message);
  return std::move(fields).json();
}

template <class Message>
constexpr size_t max_bytes_of() {
  if (Is<Message, TaskReply> || Is<Message, Published>) return kMaxOfferBytes;
  const bool is_reply = Is<Message, Membership> || Is<Message, Receipt> || Is<Message, Refusal>;
  return is_reply ? kMaxReplyBytes : kMaxRequestBytes;
}

}  // namespace

std::string encode(const Enrolment& message) { return write(message); }
std::string encode(const Membership& message) { return write(message); }
std::string encode(const TaskRequest& message) { return write(message); }
std::string encode(const TaskReply& message) { return write(message); }
std::string encode(const Published& message) { return write(message); }
std::string encode(const TaskDecline& message) { return write(message); }
std::string encode(const Score& message) { return write(message); }
std::string encode(const UploadTerms& message) { return write(message); }
std::string encode(const MaskingTerms& message) { return write(message); }
std::string encode(const Guarantee& message) { return write(message); }
std::string encode(const Receipt& message) { return write(message); }
std::string encode(const Refusal& message) { return write(message); }

template <class Message>
Result<Message> decode(std::string_view json) {
  Message message;
  if (Is<Message, TaskRequest> && (json.empty() || json == "{}")) return message;
  const Tree tree = RP_TRY(parse_json(json, max_bytes_of<Message>()));
  if (tree.as<Tree::Table>() == nullptr) return invalid("the message should be a JSON object");
  FieldReader fields(tree);
  list(fields, message);
  RP_TRY(fields.status());
  if constexpr (Is<Message, Enrolment>) RP_TRY(check_enrolment(message));
  return message;
}

template Result<Enrolment> decode(std::string_view json);
template Result<Membership> decode(std::string_view json);
template Result<TaskRequest> decode(std::string_view json);
template Result<TaskReply> decode(std::string_view json);
template Result<Published> decode(std::string_view json);
template Result<TaskDecline> decode(std::string_view json);
template Result<Score> decode(std::string_view json);
template Result<UploadTerms> decode(std::string_view json);
template Result<MaskingTerms> decode(std::string_view json);
template Result<Guarantee> decode(std::string_view json);
template Result<Receipt> decode(std::string_view json);
template Result<Refusal> decode(std::string_view json);

}  // namespace redpoll::protocol
