#include "services/server/api/model_offers.h"

#include "device/formats/crc32.h"
#include "services/server/core/columns.h"
#include "services/server/core/publication.h"
#include "services/server/core/signing.h"

namespace redpoll {
namespace {

// Its size and checksum.
Result<WeightsFile> stored_file_of(ServedJob& job, int64_t version) {
  const std::optional<WeightsFile> file = job.store().weights_file(version, false);
  if (file && !job.damage().versions().contains(version)) return *file;
  return Error{ErrorKind::kIo, text("version ", version, " of the model is damaged on the server")};
}

}  // namespace

Result<protocol::ModelOffer> offer_of_version(ServedJob& job, int64_t version) {
  const WeightsFile weights = RP_TRY(stored_file_of(job, version));
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  const ProgramFile& program = assets->program(false);
  const std::string root = text("/v1/jobs/", job.record().id);
  protocol::ModelOffer offer{
      .job_id = job.record().id,
      .version = version,
      .program = {root + "/program", static_cast<int64_t>(total_size(program.pieces)), program.crc32},
      .weights = {text(root, "/weights/", version, "?exact=true"), weights.size, weights.crc32},
      .config = Tree::Table(),
      .signatures = signatures_of_version(job.store(), version)};
  if (const std::optional<BaseId> id = assets->package.base())
    offer.base = {*id, root + "/base", job.job().serving.base_url};
  // As for the operator's download: a version may have been chosen by its score among all the others.
  if (Tree spend = job.spend().stamp_for_devices(); spend.as<Tree::Table>() != nullptr)
    offer.config["privacy"] = std::move(spend);
  if (!job.job().private_from.empty()) offer.config["private_from"] = job.job().private_from;
  if (const DataDescription columns = RP_TRY(kept_columns(job.store())); !columns.features.empty())
    offer.config["columns"] = tree_of(columns);
  return offer;
}

std::optional<protocol::ModelOffer> final_offer(ServedJob& job) {
  if (job.state().phase != Phase::kFinished || job.job().statistics.is_on) return std::nullopt;
  Result<protocol::ModelOffer> offer = offer_of_version(job, job.state().version);
  return offer.ok() ? std::optional(std::move(*offer)) : std::nullopt;
}

Result<protocol::Published> published_for(ServedJob& job, const std::string& device,
                                          std::string_view held_tag) {
  const Publication publication = RP_TRY(publication_of(job.store()));
  protocol::Published published{.job_id = job.record().id};
  if (job.job().statistics.is_on) return published;
  published.is_candidate = publication.has_candidate_for(job.record().id, device);
  const std::optional<int64_t> version =
      published.is_candidate ? publication.candidate->version : publication.version();
  if (!version) return published;
  // A state that is put back from a backup may give a number to other weights, and columns may be agreed
  // late.
  const WeightsFile weights = RP_TRY(stored_file_of(job, *version));
  const bool has_columns = !RP_TRY(kept_columns(job.store())).features.empty();
  published.tag = text(job.record().id, "-", *version, "-", weights.crc32, has_columns ? "-columns" : "",
                       published.is_candidate ? "-candidate" : "");
  // So that a device keeps the newest signatures, for when its app pins another key.
  if (const std::string signatures = signatures_of_version(job.store(), *version); !signatures.empty())
    published.tag += text("-signed-", crc32_of(bytes_of(signatures)));
  if (published.tag != held_tag) published.model = RP_TRY(offer_of_version(job, *version));
  return published;
}

}  // namespace redpoll
