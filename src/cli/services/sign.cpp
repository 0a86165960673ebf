// redpoll sign: making an owner's key, and signing a job with it.
#include "cli/services/sign.h"

#include "base/files.h"
#include "base/platform/files.h"
#include "cli/output/format.h"
#include "cli/usage.h"
#include "host/privacy/spend.h"
#include "services/server/core/signing.h"
#include "services/server/core/succession.h"

namespace redpoll {
namespace {

struct SignArguments : SignOptions {
  std::string job;
  std::vector<std::string> overrides;
  std::string new_key;
};

// A slip of the hand must not put a signature in place of a key or a job.
Status check_may_replace(const std::string& path) {
  if (platform::status_of(path).size == 0 || read_signature_file(path).ok()) return {};
  return invalid(path, ": it holds something other than signatures; delete it, or name another file");
}

Status count_given_spend(JobPackage& package, const std::string& json) {
  if (json.empty()) return {};
  if (!package.aggregation.privacy) return invalid("it has no effect on a job without [privacy]");
  const std::vector<Mechanism> spent = RP_TRY(mechanisms_in(RP_TRY(parse_json(json))));
  if (spent.empty()) return invalid("it should be the JSON object in the server's refusal");
  return count_earlier_spend(package, spent);
}

Result<Report> report_keys(const SignArguments& arguments) {
  if (arguments.new_key.empty() == arguments.keys.empty())
    return invalid("give --new-key FILE to make a key, or a job and --key FILE to sign it");
  std::vector<OwnerKey> keys = RP_TRY(read_owner_key_files(arguments.keys));
  std::string lines;
  if (!arguments.new_key.empty()) {
    keys.push_back(RP_TRY(OwnerKey::create(arguments.new_key)));
    lines =
        text("Wrote the secret key to ", printable(arguments.new_key), ". Keep it away from the server.\n");
  }
  std::vector<std::string> public_keys;
  for (const OwnerKey& key : keys) public_keys.push_back(key.public_key());
  const std::string pinned = join(public_keys, ",");
  return Report{Tree::Table{{"owner_keys", pinned}},
                text(lines, "An app pins this, as owner_keys:\n  ", pinned, "\n")};
}

Result<Report> sign_command(const SignArguments& arguments) {
  if (arguments.job.empty()) return report_keys(arguments);
  if (!arguments.new_key.empty())
    return invalid("--new-key takes no job; make the key first, and then give it as --key");
  return sign_job({RP_TRY(load_job(arguments.job, arguments.overrides))}, arguments);
}

}  // namespace

Result<Report> sign_job(OwnJob own, const SignOptions& options) {
  if (options.keys.empty()) return invalid("signing needs a key; `redpoll sign --new-key FILE` makes one");
  if (!(options.days >= kMinSignatureDays && options.days <= kMaxSignatureDays))
    return invalid("days must be from ", kMinSignatureDays, " to ", kMaxSignatureDays);
  const std::vector<OwnerKey> keys = RP_TRY(read_owner_key_files(options.keys));
  const std::string named = std::exchange(own.job.serving.signature, "");
  own.job.origins.erase("devices.signature");
  const std::string out = options.out.empty() ? named : options.out;
  if (out.empty())
    return invalid(R"(the job names no file for its signature; add signature = "job.sig" to its [devices])");
  RP_TRY(check_may_replace(out));
  JobPackage package = RP_TRY(package_job(own.job, own.strategy, std::move(own.model), own.metrics));
  RP_TRY(count_given_spend(package, options.spent).within("--spent"));
  const Tree statement = RP_TRY(job_statement(JobAssets(package), package.definition.job));
  const int64_t expires = expiry_after(options.days);
  std::string lines;
  for (const OwnerKey& key : keys) lines += key.sign(protocol::Subject::kJob, statement, expires);
  RP_TRY(read_signatures(protocol::Subject::kJob, lines));
  RP_TRY(write_file(out, bytes_of(lines)));
  return Report{
      Tree::Table{{"name", own.job.name},
                  {"out", out},
                  {"signatures", view_of_signatures(protocol::Subject::kJob, lines)}},
      text("Signed ", quote(own.job.name), " until ", expiry_text(expires), ", in ", printable(out), "\n")};
}

void declare_sign(Command& redpoll) {
  Command command = redpoll.command("sign", "Make an owner's key, or sign a job for the apps that pin it",
                                    "sign job.toml --key owner.key");
  SignArguments& arguments = command.runs(sign_command);
  command.optional("JOB", arguments.job, "The job file; without one, it shows the public key");
  command.repeated("--key FILE", arguments.keys, "A secret key; give two while one replaces the other");
  command.optional("--new-key FILE", arguments.new_key, "Make a secret key");
  command.number("--days N", arguments.days, kMinSignatureDays, kMaxSignatureDays,
                 "Until the signature expires; by default 90");
  command.optional("--out FILE", arguments.out, "By default the job's devices.signature");
  command.optional("--spent JSON", arguments.spent,
                   "What earlier jobs have spent, from the server's refusal");
  command.overrides(arguments.overrides, "evaluation.devices=20");
}

}  // namespace redpoll
