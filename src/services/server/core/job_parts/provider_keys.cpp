#include "services/server/core/job_parts/provider_keys.h"

#include <cstdlib>

#include "host/job/access_keys.h"
#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/http/client.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

// The hash of the keys' source, and then the last good key set from there.
constexpr std::string_view kKeySetNote = "provider_keys";

// Anyone can name an unknown key, so this is all that limits the requests to the provider.
constexpr Duration kBetweenReadings = std::chrono::seconds(5);
constexpr std::chrono::seconds kFetchTimeout{10};
constexpr size_t kMaxMissingKeys = 256;

// No error has the URL's path or query.
Result<KeySet> fetch_key_set(const std::string& url, const std::atomic<bool>& is_stopping) {
  const size_t path = std::min(url.find('/', url.find("://") + 3), url.size());
  const std::string origin = url.substr(0, path);
  const auto is_late = [deadline = std::chrono::steady_clock::now() + kFetchTimeout] {
    return std::chrono::steady_clock::now() > deadline;
  };
  const char* authorities = std::getenv("SSL_CERT_FILE");
  HttpClient client = RP_TRY(HttpClient::create({.server = origin,
                                                 .ca_file = authorities != nullptr ? authorities : "",
                                                 .cancelled = [&] { return is_stopping || is_late(); }}));
  const Result<HttpReply> reply = client.send({.path = url.substr(path), .max_reply_bytes = kMaxKeySetBytes});
  if (is_late()) return invalid(origin, " has not answered within ", kFetchTimeout.count(), " seconds");
  if (client.was_unsent()) return invalid("cannot connect to ", origin);
  if (!reply.ok()) {
    // The client's advice is for a server of ours.
    const std::string& message = reply.error().message;
    const size_t advice = message.find("; for a private authority");
    return invalid(message.substr(0, advice),
                   advice < message.size() ? "; set SSL_CERT_FILE for a private authority" : "");
  }
  if (reply->cut) return *reply->cut;
  if (reply->status != 200)
    return invalid(origin, " answered HTTP ", reply->status,
                   reply->status / 100 == 3 ? ", which is not followed" : "");
  return read_key_set(as_text(reply->body)).within("the reply of ", origin);
}

// The URL or the file that the keys are read from again; empty if there is none.
const std::string& location_of_keys(const JobDefinition& definition) {
  const std::string& jwks = definition.job.serving.jwks;
  return is_key_url(jwks) ? jwks : definition.jwks_path;
}

}  // namespace

const JwtVerifier& ProviderKeys::verifier() {
  if (std::exchange(amendments_, store_.amendments()) == store_.amendments()) return verifier_;
  const JobDefinition& definition = registration_.definition();
  const ServingSettings& serving = definition.job.serving;
  verifier_.issuer = serving.jwt_issuer;
  verifier_.audience = serving.jwt_audience.empty() ? definition.job.name : serving.jwt_audience;
  const std::string source = hash_secret(text(location_of_keys(definition), '\n', definition.jwks));
  if (std::exchange(source_, source) != source) {
    last_begun_.reset();
    read_at_.reset();
    trouble_.reset();
    missing_keys_.clear();
  }
  const std::string note = serving.jwks.empty() ? "" : store_.note(kKeySetNote).value_or("");
  const std::string key_set = note.starts_with(source) ? note.substr(source.size()) : definition.jwks;
  if (key_set == key_set_ && definition.jwt_keys == pem_) return verifier_;
  key_set_ = key_set;
  pem_ = definition.jwt_keys;
  // Either may be absent. Both were checked before they were stored.
  const Result<std::vector<JwtKey>> own = read_pem_keys(pem_);
  verifier_.keys = own.ok() ? *own : std::vector<JwtKey>();
  if (const Result<KeySet> set = read_key_set(key_set_); set.ok())
    verifier_.keys.insert(verifier_.keys.end(), set->keys.begin(), set->keys.end());
  return verifier_;
}

Result<JwtClaims> ProviderKeys::verify(std::string_view token, Time now) {
  was_used_ = true;
  Result<JwtClaims> claims = verifier().verify(token, now);
  if (claims.ok() || location_of_keys(registration_.definition()).empty()) return claims;
  const std::optional<std::string> id = verifier_.unknown_key_id(token, now);
  if (!id) return claims;
  lacks_key_ = true;
  if (missing_keys_.size() == kMaxMissingKeys) missing_keys_.clear();
  // Only a reading that began after the token had come can show that the provider has no such key.
  if (last_good_reading_ > missing_keys_.try_emplace(hash_secret(*id), readings_).first->second)
    return claims;
  return Error{ErrorKind::kIo, "the server does not have this JWT's key, and is asking the provider"};
}

bool ProviderKeys::is_due() const {
  // An ended job reads its keys only while devices come, as they may for its published model.
  if (is_over(store_.state().phase) && !was_used_) return false;
  if (!last_begun_) return true;
  const Duration refresh = registration_.job().serving.jwks_refresh;
  return Clock::now() - *last_begun_ >= (lacks_key_ ? std::min(refresh, kBetweenReadings) : refresh);
}

void ProviderKeys::maintain(Database& database, Time now) {
  if (reading_.valid()) {
    if (reading_.wait_for(Duration(0)) == std::future_status::ready) adopt(database, reading_.get(), now);
    return;
  }
  const std::string location = location_of_keys(registration_.definition());
  if (location.empty()) return;
  verifier();
  if (!is_due()) return;
  ++readings_;
  lacks_key_ = was_used_ = false;
  last_begun_ = Clock::now();
  reading_source_ = source_;
  reading_ = std::async(std::launch::async, [this, location] {
    return is_key_url(location) ? fetch_key_set(location, is_stopping_) : read_key_set_file(location);
  });
}

void ProviderKeys::adopt(Database& database, const Result<KeySet>& read, Time now) {
  verifier();
  if (reading_source_ != source_) return;
  if (!read.ok()) {
    trouble_ = read.error().message;
    return activity_.complain(funnel::kKeyTrouble, funnel::cohort_of({}), {.time = now, .detail = *trouble_});
  }
  trouble_.reset();
  read_at_ = now;
  last_good_reading_ = readings_;
  if (read->json == key_set_) return;
  store_.put_note(database.lock(), kKeySetNote, reading_source_ + read->json);
  log_event(LogLevel::kInfo, "keys_changed",
            {{"job", registration_.record().name}, {"keys", read->keys.size()}});
}

Tree ProviderKeys::view() {
  if (!takes_jwts(registration_.job().serving)) return {};
  const size_t count = verifier().keys.size();
  return Tree::Table{
      {"count", count}, {"read_ms", read_at_ ? Tree(read_at_->count()) : Tree()}, {"trouble", trouble_}};
}

}  // namespace redpoll
