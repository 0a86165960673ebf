#include "services/server/api/devices.h"

#include "host/job/access_keys.h"
#include "services/common/secrets.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

// Counts a denial in the job's funnel, and returns it.
Denial deny(ServedJob& job, Denial denial, const std::string& device, Time now) {
  const std::string_view event =
      denial.reason == "device_taken" ? funnel::kUnauthorized : std::string_view(denial.reason);
  job.activity().complain(event, funnel::cohort_of({}),
                          {.time = now, .device = device, .detail = denial.message});
  return denial;
}

Denial unauthorized(std::string message) { return {401, "unauthorized", std::move(message)}; }
Denial taken() { return {409, "device_taken", "another device has enrolled with this id"}; }

// Whether a bearer may join a job. With neither member, the job's token has let it in, or the job is open.
struct Authorization {
  std::optional<JwtClaims> claims;  // if a JWT has let it in
  std::optional<Denial> denial;
};

Authorization authorize(ServedJob& job, const Applicant& applicant) {
  const std::string& bearer = applicant.bearer;
  if (job.job().serving.access == DeviceAccess::kOpen || secret_matches(bearer, job.record().token_hash))
    return {};
  const bool has_keys = takes_jwts(job.job().serving);
  if (!has_keys || !looks_like_jwt(bearer)) {
    if (has_keys && job.record().token_hash.empty()) return {.denial = unauthorized("this job needs a JWT")};
    return {.denial = unauthorized(bearer.empty() ? "this job needs its enrolment token"
                                                  : "the enrolment token is wrong")};
  }
  Result<JwtClaims> claims = job.keys().verify(bearer, applicant.began);
  if (!claims.ok() && claims.error().kind == ErrorKind::kIo)
    return {.denial = Denial{503, std::string(funnel::kUnknownKey), claims.error().message, 1s}};
  if (!claims.ok()) return {.denial = unauthorized(claims.error().message)};
  const Status id = protocol::check_device_id(claims->subject);
  if (!id.ok()) return {.denial = unauthorized(text("the JWT's subject: ", id.error().message))};
  return {.claims = std::move(*claims)};
}

// A device that the job has never seen gets an empty record.
DeviceRecord record_of(ServedJob& job, const std::string& device) {
  return job.store().device(device).value_or(DeviceRecord{.id = device});
}

std::optional<Denial> check_not_revoked(ServedJob& job, const DeviceRecord& device, const std::string& user) {
  if (device.revoked) return Denial{403, "revoked", "the operator has revoked this device"};
  if (!user.empty() && record_of(job, user).bans_user())
    return Denial{403, "revoked", "the operator has revoked this user"};
  return std::nullopt;
}

// Whether a device may become, or stay, this user's. `is_proven` if the caller has the device's credential.
bool may_belong_to(ServedJob& job, const DeviceRecord& device, const std::string& user, bool is_proven) {
  if (!device.user.empty()) return device.user == user;
  if (device.id == user) return true;
  // Its turns were counted under its own id, and it would start afresh under the user's.
  if (job.store().counts_users() && job.store().latest_task_of(device.id, TaskKind::kTrain)) return false;
  return is_proven || device.is_blank();
}

// Stores `record` in place of `known`, within the job's limits.
std::optional<Denial> admit(const Transaction& transaction, ServedJob& job, const DeviceRecord& known,
                            const DeviceRecord& record, const Applicant& applicant) {
  Enrolments& enrolments = job.enrolments();
  const ServingSettings& serving = job.job().serving;
  if (known.is_blank() && enrolments.is_full()) {
    return Denial{429, std::string(funnel::kEnrolmentFull),
                  text("the job has its limit of ", serving.max_enrolled, " devices"), 60s};
  }
  const bool is_new_to_user = !record.user.empty() && (known.is_blank() || known.user != record.user);
  if (is_new_to_user && !enrolments.make_room_for(transaction, record.user, applicant.now)) {
    return Denial{403, std::string(funnel::kTooManyDevices),
                  text("the user has the job's limit of ", serving.max_per_user, " devices")};
  }
  if (const auto wait = known.is_blank() ? enrolments.wait_for_turn(applicant.address) : 0ns; wait > 0ns) {
    return Denial{429, std::string(funnel::kEnrolmentRate),
                  text("too many devices enrol from the address ", applicant.address), wait};
  }
  job.store().put_device(transaction, record);
  return std::nullopt;
}

// For a JWT that is shown with each request, in place of a credential.
std::optional<Denial> check_vouched(ServedJob& job, const std::string& device, const std::string& user,
                                    const Applicant& applicant) {
  const auto is_settled = [](const DeviceRecord& known) { return !known.is_blank() && !known.user.empty(); };
  DeviceRecord known = record_of(job, device);
  if (known.credential_hash.empty() && !is_settled(known)) {
    job.lock();
    known = record_of(job, device);
  }
  if (std::optional<Denial> denial = check_not_revoked(job, known, user)) return denial;
  if (!may_belong_to(job, known, user, false)) return taken();
  job.enrolments().note_seen(known, applicant.now);
  if (!known.credential_hash.empty() || is_settled(known)) return std::nullopt;
  return admit(job.lock(), job, known, {.id = device, .user = user, .seen = applicant.now}, applicant);
}

// Whether `record` may take the place of `known`.
bool may_replace(ServedJob& job, const DeviceRecord& known, const DeviceRecord& record, bool has_jwt) {
  // A credential belongs to one id.
  const std::optional<DeviceRecord> holder = job.store().device_with_credential(record.credential_hash);
  if (holder && holder->id != known.id) return false;
  // A device that keeps a state for each job comes to a follow-up job with its id and a new credential.
  const bool is_unclaimed = known.is_inherited && known.user.empty();
  if (has_jwt) return may_belong_to(job, known, record.user, holder || is_unclaimed);
  return holder || is_unclaimed || (known.credential_hash.empty() && known.user.empty());
}

std::optional<Denial> store_enrolment(const Transaction& transaction, ServedJob& job,
                                      const protocol::Enrolment& enrolment,
                                      const std::optional<JwtClaims>& claims, const Applicant& applicant) {
  const DeviceRecord known = record_of(job, enrolment.device);
  const DeviceRecord record{.id = known.id,
                            .credential_hash = hash_secret(enrolment.credential),
                            .expires = claims ? claims->expires : Time(0),
                            .user = claims ? claims->subject : known.user,
                            .seen = applicant.now};
  if (std::optional<Denial> denial = check_not_revoked(job, known, record.user)) return denial;
  if (!may_replace(job, known, record, claims.has_value())) return taken();
  if (known.credential_hash != record.credential_hash || known.user != record.user ||
      (known.expires == Time(0)) != (record.expires == Time(0))) {
    std::optional<Denial> denial = admit(transaction, job, known, record, applicant);
    if (!denial && known.credential_hash.empty()) job.store().count(funnel::kEnrolled, funnel::cohort_of({}));
    return denial;
  }
  if (known.expires < record.expires || known.is_inherited)
    job.store().renew_device(transaction, known, applicant.now, record.expires);
  job.enrolments().note_seen(known, applicant.now);
  return std::nullopt;
}

// The device's record, if this is its credential and has not expired.
std::optional<DeviceRecord> proven_by(ServedJob& job, std::string_view credential, const std::string& device,
                                      Time now) {
  if (!secret_matches(credential, record_of(job, device).credential_hash)) return std::nullopt;
  std::optional<DeviceRecord> known = job.store().device_with_credential(hash_secret(credential), now);
  return known && !known->has_expired(now) ? known : std::nullopt;
}

std::optional<Denial> let_in(ServedJob& job, const DeviceRecord& device, Time now) {
  if (const std::optional<Denial> denial = check_not_revoked(job, device, device.user))
    return deny(job, *denial, device.id, now);
  job.enrolments().note_seen(device, now);
  return std::nullopt;
}

}  // namespace

http::Response refusal_for(const Denial& denial) {
  return denial.wait > 0ns ? http::try_later(denial.status, denial.reason, denial.message, denial.wait)
                           : http::refusal(denial.status, denial.reason, denial.message);
}

Applicant applicant_of(const http::Request& request, Time now) {
  const auto age = std::chrono::duration_cast<Duration>(std::chrono::steady_clock::now() - request.began);
  return {std::string(bearer_of(request)), request.peer, now, now - age};
}

std::variant<std::string, Denial> identify(ServedJob& job, const Applicant& applicant) {
  const Time now = applicant.now;
  if (takes_jwts(job.job().serving) && looks_like_jwt(applicant.bearer)) {
    auto [claims, denial] = authorize(job, applicant);
    std::string user = claims ? claims->subject : "";
    if (claims) denial = check_vouched(job, user, user, applicant);
    if (denial) return deny(job, *denial, user, now);
    if (claims) return user;
  }
  // The look-up is by hash, so its timing gives no credential away.
  std::optional<DeviceRecord> device =
      job.store().device_with_credential(hash_secret(applicant.bearer), applicant.began);
  if (!device) return deny(job, unauthorized("the job knows no such credential; enrol first"), "", now);
  if (device->has_expired(applicant.began)) {
    // That happens to every device, and is no cause for complaint.
    job.store().count(funnel::kTokenExpired, funnel::cohort_of({}));
    return unauthorized("the credential has expired with its JWT; enrol again");
  }
  if (std::optional<Denial> denial = let_in(job, *device, now)) return std::move(*denial);
  return std::move(device->id);
}

std::optional<Denial> check_job_access(ServedJob& job, const Applicant& applicant) {
  auto [claims, denial] = authorize(job, applicant);
  if (claims) denial = check_not_revoked(job, {}, claims->subject);
  return denial ? std::optional(deny(job, *denial, "", applicant.now)) : std::nullopt;
}

std::optional<Denial> check_claimed_id(ServedJob& job, const std::string& device,
                                       const Applicant& applicant) {
  const Time now = applicant.now;
  if (const std::optional<DeviceRecord> known = proven_by(job, applicant.bearer, device, applicant.began))
    return let_in(job, *known, now);
  auto [claims, denial] = authorize(job, applicant);
  if (claims) {
    denial = check_vouched(job, device, claims->subject, applicant);
  } else if (!denial) {
    const DeviceRecord known = record_of(job, device);
    if (known.credential_hash.empty() && (known.user.empty() || known.revoked))
      return let_in(job, known, now);
    denial = taken();
  }
  return denial ? std::optional(deny(job, *denial, device, now)) : std::nullopt;
}

std::optional<Denial> admit_to_first_task(ServedJob& job, const std::string& device,
                                          const Applicant& applicant) {
  // An id that is only told to wait leaves no row.
  if (job.free_slots() <= 0 || !record_of(job, device).is_blank() ||
      job.preview({device}, applicant.now).verdict != Verdict::kTask)
    return std::nullopt;
  const Transaction transaction = job.lock();
  const DeviceRecord known = record_of(job, device);
  if (!known.is_blank() || known.revoked) return check_claimed_id(job, device, applicant);
  const std::optional<Denial> denial =
      admit(transaction, job, known, {.id = device, .seen = applicant.now}, applicant);
  return denial ? std::optional(deny(job, *denial, device, applicant.now)) : std::nullopt;
}

std::variant<protocol::Membership, Denial> enrol(ServedJob& job, protocol::Enrolment enrolment,
                                                 const Applicant& applicant) {
  const std::string& device = enrolment.device;
  const auto membership = [&] {
    return protocol::Membership{job.record().id, job.record().name, device, enrolment.credential};
  };
  auto [claims, denial] = authorize(job, applicant);
  if (denial) {
    // A device that the job has inherited enrols as it does in any new job, but may no longer have a token.
    const std::optional<DeviceRecord> known = proven_by(job, enrolment.credential, device, applicant.now);
    if (!known) return deny(job, *denial, device, applicant.now);
    denial = let_in(job, *known, applicant.now);
    if (denial) return *denial;
    return membership();
  }

  const int64_t amendments = job.store().amendments();
  const Transaction transaction = job.lock();
  // Another replica may have just replaced the token or the keys.
  if (job.store().amendments() != amendments) return enrol(job, std::move(enrolment), applicant);
  if (enrolment.credential.empty()) enrolment.credential = new_secret();
  denial = store_enrolment(transaction, job, enrolment, claims, applicant);
  if (denial) return deny(job, *denial, device, applicant.now);
  return membership();
}

}  // namespace redpoll
