#include "services/server/api/parts.h"

#include <algorithm>

#include "device/formats/crc32.h"
#include "device/protocol/part_cipher.h"
#include "services/server/api/uploads.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

constexpr size_t kMaxUploadId = 32;
// Of all but the last, or rows would cost far more than the budget counts.
constexpr int64_t kMinPartBytes = 1024;

Result<int64_t> count_in_query(const Call& call, std::string_view name) {
  const int64_t count = http::parse_integer(call.request.argument(name).value_or("")).value_or(-1);
  if (count < 0) return invalid("the query needs ", quote(name), ", a number of bytes");
  return count;
}

Result<PartedUpload> upload_in(const Call& call) {
  const std::string& id = call.parameters[2];
  if (id.empty() || id.size() > kMaxUploadId ||
      id.find_first_not_of("0123456789abcdefghijklmnopqrstuvwxyz") != std::string::npos)
    return invalid("an upload's id is 1 to ", kMaxUploadId, " digits or lower-case letters");
  return PartedUpload{http::parse_integer(call.parameters[1]).value_or(-1), id,
                      RP_TRY(count_in_query(call, "bytes"))};
}

http::Response progress(int64_t received) {
  http::Response response = http::json_response(to_json(Tree::Table{{"received", received}}), 202);
  response.headers.emplace_back("Cache-Control", "no-store");
  return response;
}

// The answer for a task that takes no parts; nothing if it does.
std::optional<Answer> check_takes_parts(ServedJob& job, const std::string& device, int64_t id, Time now) {
  const std::optional<TaskRow> task = job.store().task(id);
  if (!awaits_update(task, device) || task->kind != TaskKind::kTrain) {
    const Upload unread{.device = device, .task = id, .fault = UpdateFault{FaultKind::kMisshapen, ""}};
    const Result<Reply> reply = job.handle(job.lock(), unread, now);
    return reply.ok() ? receipt(*reply) : reply.error();
  }
  if (task->state == TaskState::kOpen) return std::nullopt;
  return receipt({Verdict::kEndedBefore, task});
}

// The answer to a call that is not to go on.
std::optional<Answer> check_upload(const PartsCall& call, const PartedUpload& upload) {
  if (std::optional<Answer> ended = check_takes_parts(call.job, call.device, upload.task, call.now))
    return ended;
  const Result<std::shared_ptr<const JobAssets>> assets = call.job.assets();
  if (!assets.ok()) return assets.error();
  const uint64_t most = most_update_bytes((*assets)->package);
  if (upload.bytes > 0 && static_cast<uint64_t>(upload.bytes) <= most) return std::nullopt;
  return Answer::at_once(
      http::refusal(422, "misshapen", text("an update of this model has from 1 to ", most, " bytes")));
}

Answer no_room_for_part(const PartsCall& call, const Error& error) {
  call.job.activity().complain(funnel::kNoRoom, funnel::cohort_of({}),
                               {call.now, call.device, error.message});
  return Answer::at_once(http::try_later(503, "unavailable", error.message, std::chrono::seconds(5)));
}

struct PartSecret {
  Key key;
  int64_t crc32 = 0;
};

Result<PartSecret> secret_in(ByteView body) {
  const Tree message = RP_TRY(parse_json(as_text(body), http::kSmallBody));
  const auto* crc32 = message.find_as<int64_t>("crc32");
  if (crc32 == nullptr) return invalid("'crc32' should be a whole number");
  return PartSecret{RP_TRY(key_from_hex(message.optional_string("key")).within("'key'")), *crc32};
}

// Decrypts the parts in the one copy of them. Nothing if some are missing, or the whole fails its checksum.
std::optional<SharedBytes> assemble(WaitingParts& parts, ServedJob& job, const PartedUpload& upload,
                                    const PartSecret& secret) {
  const auto size = static_cast<size_t>(upload.bytes);
  const std::shared_ptr<std::byte[]> block = std::make_unique_for_overwrite<std::byte[]>(size + kSlackBytes);
  const std::span whole(block.get(), size);
  if (!parts.read(job, upload, whole)) return std::nullopt;
  protocol::apply_part_cipher(whole, 0, secret.key);
  if (crc32_of(whole) != secret.crc32) return std::nullopt;
  return SharedBytes{whole, block};
}

}  // namespace

Result<Answer> ask_for_parts(const PartsCall& call) {
  const PartedUpload upload = RP_TRY(upload_in(call));
  if (std::optional<Answer> refusal = check_upload(call, upload)) return std::move(*refusal);
  return Answer::at_once(progress(call.parts.received(call.job, upload)));
}

Result<Answer> put_part(const PartsCall& call) {
  const PartedUpload upload = RP_TRY(upload_in(call));
  const int64_t start = RP_TRY(count_in_query(call, "offset"));
  const ByteView part = call.request.body.view;
  const int64_t left = upload.bytes - start;
  if (std::ssize(part) > left || std::ssize(part) < std::clamp<int64_t>(left, 1, kMinPartBytes))
    return invalid("a part must lie within its upload, and all but the last have ", kMinPartBytes,
                   " bytes or more");
  // So that no other replica ends the task, or adds the same part, meanwhile.
  call.job.lock();
  if (std::optional<Answer> refusal = check_upload(call, upload)) return std::move(*refusal);
  const int64_t received = call.parts.received(call.job, upload);
  if (start != received) return Answer(progress(received));
  const Status kept = call.parts.append(call.job, upload, start, part);
  return kept.ok() ? progress(start + std::ssize(part)) : no_room_for_part(call, kept.error());
}

Result<Answer> finish_parts(const PartsCall& call) {
  const PartedUpload upload = RP_TRY(upload_in(call));
  const PartSecret secret = RP_TRY(secret_in(call.request.body.view));
  if (std::optional<Answer> refusal = check_upload(call, upload)) return std::move(*refusal);
  if (const int64_t received = call.parts.received(call.job, upload); received < upload.bytes)
    return Answer::at_once(progress(received));
  const auto fetch = [&parts = call.parts, device = call.device, upload, secret](
                         ServedJob& job, Time now) -> std::variant<SharedBytes, Answer> {
    if (std::optional<Answer> ended = check_takes_parts(job, device, upload.task, now))
      return std::move(*ended);
    if (std::optional<SharedBytes> whole = assemble(parts, job, upload, secret)) return std::move(*whole);
    job.lock();
    // Another replica may have taken the update, and deleted its parts while they were read here.
    if (std::optional<Answer> ended = check_takes_parts(job, device, upload.task, now))
      return std::move(*ended);
    parts.drop(job, upload.task);
    job.activity().complain(funnel::kMalformed, funnel::cohort_of({}),
                            {now, device, "the parts of its update fail their checksum"});
    return Answer(progress(0));
  };
  // This request is small, and so may be on the network's thread.
  return Answer::back([id = call.job.record().id, sent = SentUpdate{call.device, upload.task, upload.bytes,
                                                                    fetch}](Jobs& jobs, Time now) {
    ServedJob* job = jobs.find(id);
    if (job == nullptr) return Answer::at_once(http::refusal(404, "no_such_job", "the job has been deleted"));
    Result<Answer> answer = take_update(jobs, *job, sent, now);
    return answer.ok() ? std::move(*answer) : Answer(answer.error());
  });
}

}  // namespace redpoll
