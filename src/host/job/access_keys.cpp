#include "host/job/access_keys.h"

#include <algorithm>

#include "base/server_url.h"

namespace redpoll {
namespace {

constexpr std::string_view kAccessKeys[] = {
    "devices.jwks",         "devices.jwks_refresh",   "devices.jwt_issuer",
    "devices.jwt_audience", "devices.max_per_user",   "devices.max_enrolled",
    "devices.forget_after", "devices.enrolment_rate", "devices.enrolled_from"};

// No error quotes the URL, which may hold a password.
Status check_key_url(const Job& job) {
  const std::string& url = job.serving.jwks;
  const std::string location = job.location_of("devices.jwks");
  if (!check_server_url(url, false).ok())
    return invalid(location, " must be a file or an https:// URL; http:// is only for loopback");
  const size_t host = url.find("://") + 3;
  const size_t host_end = url.find_first_of("/?#@", host);
  const bool is_plain =
      std::ranges::all_of(url, [](char one) { return one > ' ' && one <= '~' && one != '#'; });
  if (!is_plain || host_end == host || (host_end != std::string::npos && url[host_end] != '/'))
    return invalid(location, " must be a URL such as https://id.example.org/jwks.json, without a user, a ",
                   "fragment or spaces");
  if (job.serving.jwt_issuer.empty()) {
    return invalid(location, " needs devices.jwt_issuer, since a provider may sign the tokens of all its ",
                   "customers with the same keys");
  }
  return {};
}

}  // namespace

bool holds_url(const Option& key) {
  return key.name == "devices.jwks" && is_key_url(*std::get<TextField>(key.field).value);
}

bool is_access_key(std::string_view name) { return std::ranges::count(kAccessKeys, name) > 0; }

bool has_same_access(Job one, Job other) {
  // A file counts by its content.
  for (Job* job : {&one, &other}) {
    if (!is_key_url(job->serving.jwks)) job->serving.jwks.clear();
  }
  return std::ranges::equal(options_of(one), options_of(other), [](const Option& mine, const Option& theirs) {
    return !is_access_key(mine.name) ||
           to_json(field_value(mine.field)) == to_json(field_value(theirs.field));
  });
}

Status check_access_keys(const Job& job) {
  const ServingSettings& serving = job.serving;
  for (const char* key : {"devices.jwt_issuer", "devices.jwt_audience", "devices.max_per_user"}) {
    if (job.has(key) && !job.has("devices.jwt_key") && !job.has("devices.jwks"))
      return invalid(job.location_of(key), " has no effect without devices.jwt_key or devices.jwks");
  }
  if (job.has("devices.jwks_refresh") && !job.has("devices.jwks"))
    return invalid(job.location_of("devices.jwks_refresh"), " has no effect without devices.jwks");
  if (serving.jwks_refresh < std::chrono::seconds(1))
    return invalid(job.location_of("devices.jwks_refresh"), " must be at least a second");
  if (takes_jwts(serving) && serving.jwt_audience.empty() && !serving.enrolled_from.empty() &&
      serving.enrolled_from != job.name) {
    return invalid(job.location_of("devices.enrolled_from"),
                   " needs devices.jwt_audience: by default that is ", "this job's name, which the JWTs for ",
                   quote(serving.enrolled_from), " do not have");
  }
  return is_key_url(serving.jwks) ? check_key_url(job) : Status();
}

}  // namespace redpoll
