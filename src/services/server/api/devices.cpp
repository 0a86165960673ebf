#include "services/server/api/devices.h"

#include "services/common/secrets.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

Denial deny(ServedJob& job, Denial denial, const std::string& device, Time now) {
  const std::string_view event = denial.reason == "revoked" ? funnel::kRevoked : funnel::kUnauthorized;
  job.activity().complain(event, funnel::cohort_of({}), {now, device, denial.message});
  return denial;
}

Denial unauthorized(std::string message) { return {401, "unauthorized", std::move(message)}; }
Denial revoked() { return {403, "revoked", "the operator has revoked this device"}; }
Denial taken() { return {409, "device_taken", "another device has enrolled with this id"}; }
Denial for_another_device() { return unauthorized("the JWT's subject is not this device"); }

// The claims if a JWT is what lets the bearer in, and nothing if the job's token or its being open does.
using Entry = std::variant<std::optional<JwtClaims>, Denial>;

Entry entry_of(const ServedJob& job, std::string_view bearer, Time now) {
  if (job.job().serving.access == DeviceAccess::kOpen || secret_matches(bearer, job.record().token_hash))
    return std::nullopt;
  if (bearer.empty()) return unauthorized("this job needs its enrolment token");
  if (!job.registration().jwt_verifier() || !looks_like_jwt(bearer))
    return unauthorized("the enrolment token is wrong");
  Result<JwtClaims> claims = job.registration().jwt_verifier()->verify(bearer, now);
  if (!claims.ok()) return unauthorized(claims.error().message);
  const Status id = protocol::check_device_id(claims->subject);
  if (!id.ok()) return unauthorized(text("the JWT's subject: ", id.error().message));
  return std::move(*claims);
}

bool holds(const DeviceRecord& device, std::string_view bearer, Time now) {
  return secret_matches(bearer, device.credential_hash) &&
         (device.expires == Time(0) || now < device.expires);
}

}  // namespace

http::Response refusal_for(const Denial& denial) {
  return http::refusal(denial.status, denial.reason, denial.message);
}

std::variant<std::string, Denial> identify(ServedJob& job, std::string_view bearer, Time now) {
  std::optional<DeviceRecord> device;
  if (job.registration().jwt_verifier() && looks_like_jwt(bearer)) {
    const Entry entry = entry_of(job, bearer, now);
    if (const auto* denial = std::get_if<Denial>(&entry)) return deny(job, *denial, "", now);
    if (const auto& claims = std::get<0>(entry))
      device = job.store().device(claims->subject).value_or(DeviceRecord{claims->subject});
  } else {
    // The search is by hash, so its time says nothing of use about any credential.
    device = job.store().device_with_credential(hash_secret(bearer));
    if (device && device->expires != Time(0) && now >= device->expires)
      return deny(job, unauthorized("the credential has expired with its JWT; enrol again"), device->id, now);
  }
  if (!device) return deny(job, unauthorized("the job knows no such credential; enrol first"), "", now);
  if (device->revoked) return deny(job, revoked(), device->id, now);
  return std::move(device->id);
}

std::optional<Denial> check_entry(ServedJob& job, std::string_view bearer, Time now) {
  const Entry entry = entry_of(job, bearer, now);
  if (const auto* denial = std::get_if<Denial>(&entry)) return deny(job, *denial, "", now);
  return std::nullopt;
}

std::optional<Denial> check_claim(ServedJob& job, const std::string& device, std::string_view bearer,
                                  Time now) {
  const DeviceRecord known = job.store().device(device).value_or(DeviceRecord{device});
  if (!holds(known, bearer, now)) {
    const Entry entry = entry_of(job, bearer, now);
    if (const auto* denial = std::get_if<Denial>(&entry)) return deny(job, *denial, device, now);
    const std::optional<JwtClaims>& claims = std::get<0>(entry);
    if (claims && claims->subject != device) return deny(job, for_another_device(), device, now);
    if (!claims && !known.credential_hash.empty()) return deny(job, taken(), device, now);
  }
  if (known.revoked) return deny(job, revoked(), device, now);
  return std::nullopt;
}

std::variant<protocol::Membership, Denial> enrol(ServedJob& job, protocol::Enrolment enrolment,
                                                 std::string_view bearer, Time now) {
  const std::string& device = enrolment.device;
  const Entry entry = entry_of(job, bearer, now);
  if (const auto* denial = std::get_if<Denial>(&entry)) return deny(job, *denial, device, now);
  const std::optional<JwtClaims>& claims = std::get<0>(entry);
  if (claims && claims->subject != device) return deny(job, for_another_device(), device, now);

  const Transaction transaction = job.lock();
  if (enrolment.credential.empty()) enrolment.credential = new_secret();
  const DeviceRecord record{device, hash_secret(enrolment.credential), claims ? claims->expires : Time(0)};
  const DeviceRecord known = job.store().device(device).value_or(DeviceRecord{device});
  if (known.revoked) return deny(job, revoked(), device, now);
  const std::optional<DeviceRecord> holder = job.store().device_with_credential(record.credential_hash);
  if (holder ? holder->id != device : !claims && !known.credential_hash.empty())
    return deny(job, taken(), device, now);

  if (!holder || holder->expires != record.expires) job.store().put_device(transaction, record);
  if (known.credential_hash.empty()) job.store().count(funnel::kEnrolled, funnel::cohort_of({}));
  return protocol::Membership{job.record().id, job.record().name, device, std::move(enrolment.credential)};
}

Status revoke(ServedJob& job, const std::string& device, Time now) {
  const Transaction transaction = job.lock();
  DeviceRecord record = job.store().device(device).value_or(DeviceRecord{device});
  record.revoked = true;
  job.store().put_device(transaction, record);
  for (const TaskKind kind : {TaskKind::kTrain, TaskKind::kEvaluate}) {
    const std::optional<TaskRow> task = job.store().latest_task_of(device, kind);
    if (task && task->state == TaskState::kOpen)
      RP_TRY(job.handle(transaction, Decline{device, task->id, true}, now));
  }
  return {};
}

void reinstate(ServedJob& job, const std::string& device) { job.store().put_device(job.lock(), {device}); }

}  // namespace redpoll
