// Taking a new job.
#include "services/common/secrets.h"
#include "services/server/api/admin/admin_routes.h"
#include "services/server/api/admin/job_views.h"
#include "services/server/core/signing.h"
#include "services/server/core/succession.h"

namespace redpoll::admin {
namespace {

http::Response receipt(ServedJob& job, const Jobs& jobs, Time now, bool created, Tree token) {
  Tree::Table view = summary_of(job, jobs, now);
  view.emplace_back("created", created);
  view.emplace_back("token", std::move(token));
  return reply_with(std::move(view), created ? 201 : 200);
}

// Nothing if the job has ended, so that a new one may have its name.
Result<std::optional<http::Response>> submit_again(const ListedJob& known, const JobDefinition& definition) {
  const std::string& name = definition.job.name;
  if (known.record.name != name)
    return http::refusal(409, "name_taken", text(quote(name), " is the id of another job"));
  std::optional<http::Response> response;
  const Status status = Lanes::visit(known, [&](ServedJob& job, Jobs& jobs, Time now) -> Status {
    const Transaction transaction = job.lock();
    if (is_over(job.state().phase)) return {};
    const std::vector<std::string> differences = job.registration().differences_from(definition);
    if (differences.empty()) {
      RP_TRY(renew_signatures(transaction, job, definition));
      RP_TRY(job.registration().renew_access(transaction, definition));
    }
    response = differences.empty() ? receipt(job, jobs, now, false, {})
                                   : http::refusal(409, "job_differs",
                                                   text("another job named ", quote(name),
                                                        " has not ended: ", join(differences, "; "),
                                                        ". `redpoll job set` changes some of its keys; or "
                                                        "give this one another name, or cancel that one"));
    return {};
  });
  if (!status.ok() && status.error().kind != ErrorKind::kNotFound) return status.error();
  return response;
}

// On the catalogue's thread.
Result<http::Response> take_job(Lanes& lanes, const JobPackage& package) {
  const JobDefinition& definition = package.definition;
  std::string token;
  const auto make_token = [&] { return hash_secret(token = new_secret()); };
  Lanes::Listed added;
  while (!added) {
    RP_TRY(lanes.refresh());
    if (const Lanes::Listed known = lanes.find(definition.job.name)) {
      if (std::optional<http::Response> response = RP_TRY(submit_again(*known, definition)))
        return std::move(*response);
    }
    added = RP_TRY(add_job(lanes, package, make_token));
  }
  http::Response response;
  RP_TRY(Lanes::visit(*added, [&](ServedJob& job, Jobs& jobs, Time now) {
    response = receipt(job, jobs, now, true, token.empty() ? Tree() : Tree(token));
    return Status();
  }));
  return response;
}

}  // namespace

Answer submit(const Call& call) {
  SharedBytes base;
  // Reading the whole package gives the better error for a definition that is wrong.
  if (const Result<JobDefinition> definition = definition_in_package(call.request.body.view);
      definition.ok() && !definition->base_sha256.empty())
    base = RP_TRY(call.jobs.bases().open(definition->base_sha256));
  return Answer::later(
      WorkQueue::kAdmin,
      [base, body = call.request.body, link = call.jobs.unmasker(), &lanes = call.lanes]() -> Answer {
        JobPackage package = RP_TRY(accept_package(body.view, base));
        RP_TRY(check_with_unmasker(*link, package));
        return on_catalogue(lanes,
                            [&lanes, package = std::move(package)] { return take_job(lanes, package); });
      });
}

}  // namespace redpoll::admin
