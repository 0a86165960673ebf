// Signing a version for `redpoll job publish`. Of what the server sends, only the weights, their number and
// any columns are taken on trust; the rest comes from the owner's own signature of the job.
#include <algorithm>

#include "cli/output/entries.h"
#include "cli/services/sign.h"
#include "device/formats/safetensors.h"
#include "host/digest/digest.h"
#include "host/interop/model_io.h"
#include "services/common/percent_encoding.h"
#include "services/server/core/signing.h"

namespace redpoll {
namespace {

constexpr std::chrono::seconds kWeightsTimeout{600};

// It may have expired, since a job can end long before its model is published.
Result<Tree> statement_by(const OwnerKey& key, const Tree& reply) {
  for (Signature& signature :
       RP_TRY(read_signatures(protocol::Subject::kJob, text_at(reply, "job_signatures")))) {
    if (signature.key == key.public_key()) return std::move(signature.statement);
  }
  return invalid("the key ", key.public_key(),
                 " has not signed this job, so nothing vouches for its program; run `redpoll sign`, and give "
                 "its file to `redpoll job set --signature`");
}

std::string columns_as_json(const DataDescription& data) {
  return to_json(tree_of(DataDescription{.features = data.features, .labels = data.labels}));
}

// An offer's columns take the place of the program's, with their order, categories and fill values.
Status check_same_model(ByteView weights, const Tree& offer, const std::string& path) {
  const Model model = RP_TRY(load_model(path, 0));
  const Tree* columns = tree_at(offer, "config").find("columns");
  if (columns != nullptr &&
      columns_as_json(RP_TRY(description_from(*columns).within("the server's columns"))) !=
          columns_as_json(model.data))
    return invalid(path, ": the server's version reads other columns, so it is not signed");
  for (const NamedTensor& offered : RP_TRY(read_safetensors(weights))) {
    const auto own = std::ranges::find(model.state, offered.name, &StateTensor::name);
    if (own == model.state.end() || own->value.shape() != offered.tensor.shape() ||
        !std::ranges::equal(Tensor(offered.tensor.view(), own->value.dtype()).bytes(), own->value.bytes()))
      return invalid(path, ": the server's version has another ", quote(offered.name),
                     ", so it is not signed");
  }
  return {};
}

Result<Tree> statement_of_version(const Tree& job, const Tree& offer, const std::string& weights) {
  Tree statement = model_statement(text_at(job, "job"), text_at(job, "program"), weights, offer);
  const auto source_in = [](const Tree& one) {
    return text_at(tree_at(tree_at(one, "terms"), "config"), "private_from");
  };
  if (source_in(statement) == source_in(job)) return statement;
  return invalid("the server offers the version with another private_from than the signed job has");
}

}  // namespace

Result<SignedVersion> sign_version(AdminClient& client, const std::string& id, const JobOptions& options) {
  const std::vector<OwnerKey> keys = RP_TRY(read_owner_key_files(options.sign_keys));
  const std::string versions = RP_TRY(path_of_job(id)) + "/versions/";
  const Tree reply =
      RP_TRY(client.fetch_patiently({.path = versions + url_encoded(options.version) + "/offer"}));
  const Tree& offer = tree_at(reply, "model");
  SignedVersion done{count_at(offer, "version")};
  if (http::parse_integer(options.version).value_or(done.version) != done.version)
    return invalid("the server offers version ", done.version, " in place of ", options.version);
  Bytes weights;
  RP_TRY(client.send({.path = text(versions, done.version, "?format=offered"),
                      .stall_timeout = kWeightsTimeout,
                      .sink = [&](ByteView part) { append_bytes(weights, part); }}));
  if (!options.checked.empty()) RP_TRY(check_same_model(weights, offer, options.checked));
  const std::string hash = sha256_of_pieces({{weights}});
  const int64_t expires = expiry_after(options.days.value_or(kDefaultSignatureDays));
  for (const OwnerKey& key : keys) {
    const Tree job = RP_TRY(statement_by(key, reply));
    if (options.job != id && options.job != text_at(job, "job"))
      return invalid("the server answers with the signature of another job, ", quote(text_at(job, "job")));
    done.signatures +=
        key.sign(protocol::Subject::kModel, RP_TRY(statement_of_version(job, offer, hash)), expires);
  }
  done.account = text("Signed version ", done.version, " until ", expiry_text(expires), ".\n");
  return done;
}

}  // namespace redpoll
