// The subcommands of `redpoll job` that order a change, which happens once even if the server is restarted.
#include "cli/output/entries.h"
#include "cli/output/format.h"
#include "cli/services/job.h"
#include "cli/services/job_text.h"
#include "cli/services/sign.h"
#include "services/server/core/signing.h"

namespace redpoll {
namespace {

// An order goes by the job's id, since a later job may take the name before it is sent again.
Result<Tree> find_job(AdminClient& client, const std::string& job) {
  return client.fetch_patiently({.path = RP_TRY(path_of_job(job)) + "?hash=false"});
}

Result<Tree> send_order(const JobOptions& options, std::string_view action, Tree::Table fields = {}) {
  AdminClient client = RP_TRY(options.client());
  const Tree job = RP_TRY(find_job(client, options.job));
  const std::string id = text_at(job, "id");
  if (Tree(fields).optional_string("version") == "best") RP_TRY(wait_for_scores(client, id));
  const std::string body = to_json(std::move(fields));
  return client.order({.method = "POST",
                       .path = text(RP_TRY(path_of_job(id)), "/", action),
                       .headers = {{"Content-Type", "application/json"}},
                       .body = bytes_of(body)});
}

Result<Report> control(const JobOptions& options, std::string_view action, std::string_view done) {
  const Tree job = RP_TRY(send_order(options, action));
  return Report{job, text(done, " ", quote(text_at(job, "name")), " after ", progress_of(job), ".\n")};
}

Report report_of_order(const Tree& job) {
  return {job, text(printable(text_at(job, "summary")), "\n", printable(text_at(job, "name")), ": ",
                    printable(text_at(job, "status")), ", ", progress_of(job), "\n")};
}

Tree version_of(const JobOptions& options) {
  const std::optional<int64_t> number = http::parse_integer(options.version);
  return number ? Tree(*number) : Tree(options.version);
}

// To an order to publish. Gives a sentence on that.
Result<std::string> add_signatures(const JobOptions& options, Tree& fields) {
  if (options.sign_keys.empty()) {
    if (options.days || !options.checked.empty()) return invalid("--days and --checked need --sign-key");
    return std::string();
  }
  AdminClient client = RP_TRY(options.client());
  const std::string id = text_at(RP_TRY(find_job(client, options.job)), "id");
  if (options.version == "best") RP_TRY(wait_for_scores(client, id));
  SignedVersion done = RP_TRY(sign_version(client, id, options));
  fields["version"] = done.version;
  fields["signatures"] = std::move(done.signatures);
  return std::move(done.account);
}

}  // namespace

Result<Report> job_pause(const JobOptions& options) { return control(options, "pause", "Paused"); }
Result<Report> job_resume(const JobOptions& options) { return control(options, "resume", "Resumed"); }
Result<Report> job_cancel(const JobOptions& options) { return control(options, "cancel", "Cancelled"); }

Result<Report> job_set(const JobOptions& options) {
  if (options.overrides.empty() && options.signature.empty())
    return invalid("give at least one KEY=VALUE; `redpoll job settings` lists the keys that can change");
  Tree::Table fields{{"changes", options.overrides}};
  if (!options.signature.empty())
    fields.emplace_back("signatures", RP_TRY(read_signature_file(options.signature)));
  return report_of_order(RP_TRY(send_order(options, "settings", std::move(fields))));
}

Result<Report> job_rollback(const JobOptions& options) {
  return report_of_order(RP_TRY(send_order(options, "rollback", {{"version", version_of(options)}})));
}

Result<Report> job_publish(const JobOptions& options) {
  Tree fields = Tree::Table{{"version", version_of(options)}, {"share", options.share}};
  const std::string account = RP_TRY(add_signatures(options, fields));
  const Tree reply = RP_TRY(send_order(options, "publish", *fields.as<Tree::Table>()));
  const std::string published = published_text(reply);
  return Report{reply, text(account, quote(text_at(reply, "name")), " now publishes ",
                            published.empty() ? "no version" : published, ".\n")};
}

Result<Report> job_delete(const JobOptions& options) {
  AdminClient client = RP_TRY(options.client());
  const Tree job = RP_TRY(find_job(client, options.job));
  RP_TRY(client.order({.method = "DELETE", .path = RP_TRY(path_of_job(text_at(job, "id")))}));
  return Report{Tree::Table{{"name", text_at(job, "name")}, {"id", text_at(job, "id")}, {"deleted", true}},
                text("Deleted ", quote(text_at(job, "name")), ", with all its versions.\n")};
}

}  // namespace redpoll
