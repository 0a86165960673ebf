#include "services/server/api/devices.h"

#include "services/common/secrets.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

// Counts a denial in the job's funnel, and returns it.
Denial deny(ServedJob& job, Denial denial, const std::string& device, Time now) {
  const std::string_view event = denial.reason == "revoked" ? funnel::kRevoked : funnel::kUnauthorized;
  job.activity().complain(event, funnel::cohort_of({}),
                          {.time = now, .device = device, .detail = denial.message});
  return denial;
}

Denial unauthorized(std::string message) { return {401, "unauthorized", std::move(message)}; }
Denial revoked() { return {403, "revoked", "the operator has revoked this device"}; }
Denial taken() { return {409, "device_taken", "another device has enrolled with this id"}; }

// Whether a bearer may join a job. With neither member, the job's token has let it in, or the job is open.
struct Authorization {
  std::optional<JwtClaims> claims;  // if a JWT has let it in
  std::optional<Denial> denial;
};

// If `device` is given, a JWT must be for that device.
Authorization authorize(const ServedJob& job, std::string_view bearer, Time now,
                        std::optional<std::string_view> device = {}) {
  if (job.job().serving.access == DeviceAccess::kOpen || secret_matches(bearer, job.record().token_hash))
    return {};
  if (bearer.empty()) return {.denial = unauthorized("this job needs its enrolment token")};
  const auto& verifier = job.registration().jwt_verifier();
  if (!verifier || !looks_like_jwt(bearer)) return {.denial = unauthorized("the enrolment token is wrong")};
  Result<JwtClaims> claims = verifier->verify(bearer, now);
  if (!claims.ok()) return {.denial = unauthorized(claims.error().message)};
  const Status id = protocol::check_device_id(claims->subject);
  if (!id.ok()) return {.denial = unauthorized(text("the JWT's subject: ", id.error().message))};
  if (device && claims->subject != *device)
    return {.denial = unauthorized("the JWT's subject is not this device")};
  return {.claims = std::move(*claims)};
}

// A device that the job has never seen gets an empty record.
DeviceRecord record_of(ServedJob& job, const std::string& device) {
  return job.store().device(device).value_or(DeviceRecord{.id = device});
}

bool has_expired(const DeviceRecord& device, Time now) {
  return device.expires != Time(0) && now >= device.expires;
}

}  // namespace

http::Response refusal_for(const Denial& denial) {
  return http::refusal(denial.status, denial.reason, denial.message);
}

std::variant<std::string, Denial> identify(ServedJob& job, std::string_view bearer, Time now) {
  std::optional<DeviceRecord> device;
  if (job.registration().jwt_verifier() && looks_like_jwt(bearer)) {
    const auto [claims, denial] = authorize(job, bearer, now);
    if (denial) return deny(job, *denial, "", now);
    if (claims) device = record_of(job, claims->subject);
  } else {
    // The look-up is by hash, so its timing gives no credential away.
    device = job.store().device_with_credential(hash_secret(bearer));
    if (device && has_expired(*device, now))
      return deny(job, unauthorized("the credential has expired with its JWT; enrol again"), device->id, now);
  }
  if (!device) return deny(job, unauthorized("the job knows no such credential; enrol first"), "", now);
  if (device->revoked) return deny(job, revoked(), device->id, now);
  return std::move(device->id);
}

std::optional<Denial> check_job_access(ServedJob& job, std::string_view bearer, Time now) {
  const std::optional<Denial> denial = authorize(job, bearer, now).denial;
  return denial ? std::optional(deny(job, *denial, "", now)) : std::nullopt;
}

std::optional<Denial> check_claimed_id(ServedJob& job, const std::string& device, std::string_view bearer,
                                       Time now) {
  const DeviceRecord known = record_of(job, device);
  if (!secret_matches(bearer, known.credential_hash) || has_expired(known, now)) {
    const auto [claims, denial] = authorize(job, bearer, now, device);
    if (denial) return deny(job, *denial, device, now);
    if (!claims && !known.credential_hash.empty()) return deny(job, taken(), device, now);
  }
  if (known.revoked) return deny(job, revoked(), device, now);
  return std::nullopt;
}

std::variant<protocol::Membership, Denial> enrol(ServedJob& job, protocol::Enrolment enrolment,
                                                 std::string_view bearer, Time now) {
  const std::string& device = enrolment.device;
  const auto [claims, denial] = authorize(job, bearer, now, device);
  if (denial) return deny(job, *denial, device, now);

  const int64_t amendments = job.store().amendments();
  const Transaction transaction = job.lock();
  // Another replica may have just replaced the token or the keys.
  if (job.store().amendments() != amendments) return enrol(job, std::move(enrolment), bearer, now);
  if (enrolment.credential.empty()) enrolment.credential = new_secret();
  const DeviceRecord record{.id = device,
                            .credential_hash = hash_secret(enrolment.credential),
                            .expires = claims ? claims->expires : Time(0)};
  const DeviceRecord known = record_of(job, device);
  if (known.revoked) return deny(job, revoked(), device, now);
  const std::optional<DeviceRecord> holder = job.store().device_with_credential(record.credential_hash);
  // A credential belongs to one id, and only a JWT may replace an id's credential.
  if (holder ? holder->id != device : !claims && !known.credential_hash.empty())
    return deny(job, taken(), device, now);

  if (!holder || holder->expires != record.expires) job.store().put_device(transaction, record);
  if (known.credential_hash.empty()) job.store().count(funnel::kEnrolled, funnel::cohort_of({}));
  return protocol::Membership{job.record().id, job.record().name, device, std::move(enrolment.credential)};
}

Status revoke(const Transaction& transaction, ServedJob& job, const std::string& device, Time now) {
  DeviceRecord record = record_of(job, device);
  record.revoked = true;
  job.store().put_device(transaction, record);
  for (const TaskKind kind : {TaskKind::kTrain, TaskKind::kEvaluate}) {
    const std::optional<TaskRow> task = job.store().latest_task_of(device, kind);
    if (task && task->state == TaskState::kOpen)
      RP_TRY(job.handle(transaction, Decline{.device = device, .task = task->id, .may_return = true}, now));
  }
  return {};
}

}  // namespace redpoll
