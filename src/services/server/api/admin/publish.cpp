// The order that names a version for devices to use, and what its owner needs to sign one.
#include "base/shortest.h"
#include "device/protocol/json_messages.h"
#include "host/digest/digest.h"
#include "services/common/log.h"
#include "services/server/api/admin/admin_routes.h"
#include "services/server/api/admin/orders.h"
#include "services/server/api/model_offers.h"
#include "services/server/core/publication.h"
#include "services/server/core/signing.h"

namespace redpoll::admin {
namespace {

Result<std::string> version_to_publish(const Tree& body) {
  if (const auto* number = body.find_as<int64_t>("version")) return text(*number);
  if (const auto* name = body.find_as<std::string>("version")) return *name;
  return invalid("the body must name a 'version': latest, best or a whole number");
}

Result<double> share_to_publish(const Tree& body) {
  const Tree* given = body.find_non_null("share");
  const std::optional<double> share = given != nullptr ? given->number() : 1;
  if (share && *share >= 0 && *share <= 1) return *share;
  return invalid("'share' must be a number from 0 to 1, such as 0.1 for a tenth of the devices, but is ",
                 to_json(*given).substr(0, 40));
}

std::string summary_of_publishing(int64_t version, double share) {
  if (share <= 0) return text("Withdrew version ", version, ".");
  if (share >= 1) return text("Published version ", version, ".");
  Digits digits;
  return text("Offered version ", version, " to ", shortest_text(static_cast<float>(100 * share), digits),
              "% of devices.");
}

// One that is to be offered is read, so that devices are never sent to a damaged one.
Result<int64_t> sound_version(ServedJob& job, const std::string& name, double share) {
  const int64_t version = RP_TRY(version_named(job, name));
  if (share > 0) RP_TRY(job.weights_file(version));
  return version;
}

// As a device gets it.
Result<Tree> offer_as_json(ServedJob& job, int64_t version) {
  const protocol::Published published{.model = RP_TRY(offer_of_version(job, version))};
  const Tree reply = RP_TRY(parse_json(protocol::encode(published), protocol::kMaxOfferBytes));
  return *reply.find("model");
}

// Apps that pin a key would never get a version that has no signature.
Status check_is_signed(ServedJob& job, int64_t version, Time now) {
  if (!lacks_signature(job, version, now)) return {};
  return invalid("this job is signed, so its apps take version ", version,
                 " only with a signature that has not expired; give `redpoll job publish` its --sign-key");
}

// Whether they are new to the job.
Result<bool> take_signatures(const Transaction& transaction, ServedJob& job, int64_t version,
                             std::string_view given, Time now) {
  const std::string held = signatures_of_version(job.store(), version);
  std::vector<Signature> all = RP_TRY(read_signatures(protocol::Subject::kModel, given));
  if (all.empty()) return invalid("there is none");
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  const WeightsFile weights = RP_TRY(job.weights_file(version));
  const Tree offer = RP_TRY(offer_as_json(job, version));
  const Tree statement = model_statement(job.record().name, assets->program(false).sha256,
                                         sha256_of_pieces({{*weights.bytes}}), offer);
  RP_TRY(check_match(all, statement));
  RP_TRY(check_not_expired(all, now));
  if (Result<std::vector<Signature>> earlier = read_signatures(protocol::Subject::kModel, held); earlier.ok())
    std::ranges::move(*earlier, std::back_inserter(all));
  const std::string lines = lines_for(std::move(all), statement);
  if (lines != held) put_signatures_of_version(transaction, job.store(), version, lines);
  return lines != held;
}

Answer carry_out_publishing(const Transaction& transaction, const Call& call, ServedJob& job) {
  if (job.job().statistics.is_on)
    return invalid("a statistics job has no model to publish; `redpoll job download` gives its result");
  const Tree body = RP_TRY(body_with(call.request, {"version", "share", "signatures"}));
  const std::string name = RP_TRY(version_to_publish(body));
  const double share = RP_TRY(share_to_publish(body));
  if (job.is_stopped_by_damage()) return job.damage().error();
  const Result<int64_t> version = sound_version(job, name, share);
  if (!version.ok() && version.error().kind == ErrorKind::kNotFound)
    return Answer::at_once(http::refusal(404, "no_such_version", version.error().message));
  if (!version.ok()) return version.error();
  const std::string_view given = RP_TRY(signatures_in(body));
  if (share <= 0 && !given.empty()) return invalid("a version that is withdrawn takes no signature");
  if (share > 0 && given.empty()) RP_TRY(check_is_signed(job, *version, call.now));
  const bool is_signed_anew =
      !given.empty() &&
      RP_TRY(take_signatures(transaction, job, *version, given, call.now).within("the signatures"));

  // A damaged record no longer says which versions were published, so all that are left stay.
  const Result<Publication> before = publication_of(job.store());
  Publication publication = before.ok() ? *before : Publication{.ever = job.store().kept_versions()};
  const std::vector<int64_t> for_all = publication.for_all;
  const bool had_candidate = publication.candidate.has_value();
  publication.publish(*version, share);
  const bool is_idle =
      share <= 0 && publication.for_all == for_all && publication.candidate.has_value() == had_candidate;
  if (!is_idle && (store_publication(transaction, job.store(), publication) || is_signed_anew)) {
    job.events().record(
        transaction,
        {"publish", summary_of_publishing(*version, share), {{"version", *version}, {"share", share}}},
        call.now);
    log_event(LogLevel::kInfo, "published",
              {{"job", job.record().name}, {"version", *version}, {"share", share}});
  }
  return reply_with(Tree::Table{{"name", job.record().name},
                                {"id", job.record().id},
                                {"version", *version},
                                {"share", share},
                                {"published", publication.view()}});
}

}  // namespace

Answer show_offer(const Call& call, ServedJob& job) {
  const Result<int64_t> version = version_named(job, call.parameters[1]);
  if (!version.ok() && version.error().kind == ErrorKind::kNotFound)
    return Answer::at_once(http::refusal(404, "no_such_version", version.error().message));
  Tree offer = RP_TRY(offer_as_json(job, RP_TRY(version)));
  return reply_with(Tree::Table{{"model", std::move(offer)},
                                {"job_signatures", job.registration().definition().signatures}});
}

Answer publish(const Call& call, ServedJob& job) {
  return once(call.request, job,
              [&](const Transaction& transaction) { return carry_out_publishing(transaction, call, job); });
}

}  // namespace redpoll::admin
