// The keys of `[devices]` that say who may join a served job. docs/identity.md describes them.
#pragma once

#include "host/job/job.h"

namespace redpoll {

/// Whether a key has a URL in place of a path. Only `devices.jwks` may.
bool holds_url(const Option& key);
/// Whether a value of `devices.jwks` is a URL.
inline bool is_key_url(std::string_view jwks) { return jwks.find("://") != std::string_view::npos; }

inline bool takes_jwts(const ServingSettings& serving) {
  return serving.access == DeviceAccess::kToken && !(serving.jwt_key.empty() && serving.jwks.empty());
}

/// Whether the job would have no way in without an enrolment token.
inline bool needs_token(const ServingSettings& serving) {
  return serving.access == DeviceAccess::kToken && !takes_jwts(serving);
}

/// Whether a job with another value for this key is still the same job, so that a restart may change it.
bool is_access_key(std::string_view name);
/// Whether two jobs agree in all such keys.
bool has_same_access(Job one, Job other);

Status check_access_keys(const Job& job);

}  // namespace redpoll
