// Taking a new job.
#include "host/job/access_keys.h"
#include "services/common/secrets.h"
#include "services/server/api/admin/admin_routes.h"
#include "services/server/api/admin/job_views.h"
#include "services/server/core/inheritance.h"
#include "services/server/core/new_job.h"

namespace redpoll::admin {
namespace {

http::Response receipt(ServedJob& job, const Jobs& jobs, Time now, bool created, Tree token) {
  Tree::Table view = summary_of(job, jobs, now);
  view.emplace_back("created", created);
  view.emplace_back("token", std::move(token));
  return reply_with(std::move(view), created ? 201 : 200);
}

Answer submit_again(const Transaction& transaction, ServedJob& job, const JobDefinition& definition,
                    const Jobs& jobs, Time now) {
  const std::vector<std::string> differences = job.registration().differences_from(definition);
  if (!differences.empty()) {
    return http::refusal(
        409, "job_differs",
        text("another job named ", quote(definition.job.name), " has not ended: ", join(differences, "; "),
             ". `redpoll job set` changes some of its keys; or give this one another name, or cancel that "
             "one"));
  }
  RP_TRY(job.registration().renew_access(transaction, definition));
  return receipt(job, jobs, now, false, {});
}

Answer add_job(JobPackage package, Jobs& jobs, Time now) {
  const JobDefinition& definition = package.definition;
  const Transaction transaction = jobs.lock();
  if (ServedJob* known = jobs.find(definition.job.name)) {
    if (known->record().name != definition.job.name)
      return http::refusal(409, "name_taken", text(quote(definition.job.name), " is the id of another job"));
    if (!is_over(known->state().phase)) return submit_again(transaction, *known, definition, jobs, now);
  }
  RP_TRY(count_earlier_jobs(transaction, package, jobs));
  const Inheritance inherited =
      RP_TRY(read_inheritance(definition.job, jobs.find(definition.job.serving.enrolled_from)));
  const std::string token_hash = inherited.token_hash_for(definition);
  const bool makes_token = token_hash.empty() && needs_token(definition.job.serving);
  const std::string token = makes_token ? new_secret() : "";
  ServedJob& job = jobs.add(transaction, package, makes_token ? hash_secret(token) : token_hash, now);
  write_inheritance(transaction, job, inherited);
  return receipt(job, jobs, now, true, makes_token ? Tree(token) : Tree());
}

}  // namespace

Answer submit(const Call& call) {
  SharedBytes base;
  // Reading the whole package gives the better error for a definition that is wrong.
  if (const Result<JobDefinition> definition = definition_in_package(call.request.body.view);
      definition.ok() && !definition->base_sha256.empty())
    base = RP_TRY(call.jobs.bases().open(definition->base_sha256));
  return Answer::later(
      WorkQueue::kAdmin, [base, body = call.request.body, link = call.jobs.unmasker()]() -> Answer {
        JobPackage package = RP_TRY(accept_package(body.view, base));
        RP_TRY(check_with_unmasker(*link, package));
        return Answer::back(
            [package = std::move(package)](Jobs& jobs, Time now) { return add_job(package, jobs, now); });
      });
}

}  // namespace redpoll::admin
