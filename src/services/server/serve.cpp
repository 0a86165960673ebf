#include "services/server/serve.h"

#include <algorithm>

#include "base/files.h"
#include "host/digest/digest.h"
#include "host/job/access_keys.h"
#include "host/job/job_rules.h"
#include "host/setup/job_setup.h"
#include "services/common/log.h"
#include "services/server/api/admin/admin_routes.h"
#include "services/server/api/flare/encoder.h"
#include "services/server/api/router.h"
#include "services/server/background/observers.h"
#include "services/server/core/inheritance.h"
#include "services/server/core/new_job.h"
#include "services/server/core/waiting_parts.h"
#include "services/server/own_job_serving.h"
#include "services/server/server_tokens.h"
#include "services/server/store/schema.h"
#include "services/sql/postgres/postgres.h"

namespace redpoll {
namespace {

// A file whose job is stored is read with the defaults that the job began with. `jobs` is null for a new
// state.
Result<std::vector<JobPackage>> package_jobs(const ServeOptions& options, Jobs* jobs) {
  if (options.jobs.empty() && !options.overrides.empty()) return invalid("--set needs a job file to change");
  std::vector<JobPackage> packages;
  std::vector<OwnJob> given;
  if (options.own_job) given.push_back(*options.own_job);
  for (const std::string& path : options.jobs) given.push_back({RP_TRY(load_job(path, options.overrides))});
  for (OwnJob& one : given) {
    Job& job = one.job;
    if (const ServedJob* stored = jobs != nullptr ? jobs->find(job.name) : nullptr) {
      // The definition of a damaged one may be unknown, and its status says what to do.
      if (stored->damage().to_job()) continue;
      job = RP_TRY(in_format(job, stored->job().format));
    }
    for (const JobPackage& earlier : packages) {
      if (earlier.definition.job.name != job.name) continue;
      return invalid(job.source, ": its name ", quote(job.name), " is also that of ",
                     earlier.definition.job.source);
    }
    packages.push_back(RP_TRY(package_job(job, one.strategy, std::move(one.model), one.metrics)));
  }
  return packages;
}

Status check_unchanged(Jobs& jobs, const JobDefinition& given) {
  const ServedJob* stored = jobs.find(given.job.name);
  if (stored == nullptr) return {};
  const std::vector<std::string> differences = stored->registration().differences_from(given);
  if (differences.empty()) return {};
  const std::string& strategy = stored->job().strategy.name;
  const std::string way_back =
      strategy.empty() ? text("undo that", given.job.strategy.name.empty() ? " or leave the file out" : "")
                       : text("give it to redpoll.serve as it was, with its strategy ", quote(strategy));
  return invalid(given.job.source.empty() ? "the job" : given.job.source, ": it differs from the stored job ",
                 quote(given.job.name), ", which is at round ", stored->closed_rounds(), ": ",
                 join(differences, "; "), ". To go on with the stored job, ", way_back,
                 " (`redpoll job set` can then change some of its keys); to start afresh, give the job "
                 "another name or use another state folder");
}

Status add_or_renew(Jobs& jobs, const Transaction& transaction, JobPackage package,
                    const ServerFolder& folder) {
  const JobDefinition& definition = package.definition;
  if (ServedJob* stored = jobs.find(definition.job.name))
    return stored->registration().renew_access(transaction, definition);
  RP_TRY(count_earlier_jobs(transaction, package, jobs));
  RP_TRY(check_with_unmasker(*jobs.unmasker(), package));
  const Inheritance inherited =
      RP_TRY(read_inheritance(definition.job, jobs.find(definition.job.serving.enrolled_from)));
  std::string token_hash = inherited.token_hash_for(definition);
  if (token_hash.empty() && needs_token(definition.job.serving))
    token_hash = RP_TRY(make_token(folder.token_of(definition.job.name), "enrolment_token_written"));
  write_inheritance(transaction, jobs.add(transaction, std::move(package), std::move(token_hash), jobs.now()),
                    inherited);
  return {};
}

Result<std::unique_ptr<Database>> open_database(const ServerFolder& folder) {
  if (is_there(ServerFolder::partial_in(folder.path()))) {
    return invalid(folder.path(),
                   ": it holds a copy that was interrupted; run the same `redpoll state copy` again");
  }
  return Database::open(folder.database(), server_schema(),
                        folder.was_served() ? Access::kResume : Access::kServe);
}

// A database cannot tell that it was emptied, so a replica's folder has this file for each that it has
// served.
std::string mark_of(const std::string& database, const ServerFolder& folder) {
  return text(folder.path(), "/served-", as_file_name(database));
}

Status check_not_emptied(Jobs& jobs, const Transaction& transaction, const std::string& database,
                         const ServerFolder& folder) {
  constexpr std::string_view kSetting = "was_served";
  if (jobs.setting(kSetting) || jobs.is_doomed()) return {};
  if (jobs.all().empty() && is_there(mark_of(database, folder))) {
    return invalid(
        database,
        ": it is empty, but has held a server's state. Restore a backup into it with `redpoll state "
        "copy`; or, to start afresh, delete ",
        mark_of(database, folder));
  }
  Jobs::put_setting(transaction, kSetting, "");
  return {};
}

// The job then reads the stored base, and not the user's file, which may change.
Status store_base(Jobs& jobs, JobPackage& package) {
  const std::string hash = package.definition.base_sha256;
  Bases& bases = jobs.bases();
  const ServedJob* stored = jobs.find(package.definition.job.name);
  if (hash.empty() || (stored != nullptr && stored->registration().definition().base_sha256.empty()))
    return {};
  Result<SharedBytes> base = bases.open(hash);
  if (!base.ok() || sha256_of_pieces({*base}) != hash) {
    const Pieces given = base_pieces(*package.model);
    base = RP_TRY(bases.put_file(hash, source_of_pieces(given)));
    for (uint64_t done = 0; jobs.is_shared() && done < base->view.size();) {
      done = Bases::put_rows(jobs.lock(), hash, *base, done);
      RP_TRY(jobs.commit(false));
    }
  }
  package.model = RP_TRY(read_package(encode_package(package), *base)).model;
  return {};
}

// Stores all that a start changes, in one transaction but for the bases.
Result<OperatorTokens> store_startup(Jobs& jobs, std::vector<JobPackage> packages,
                                     const ServeOptions& options, const ServerFolder& folder) {
  const std::string state = RP_TRY(name_of_state(options.state));
  for (JobPackage& package : packages) {
    if (check_unchanged(jobs, package.definition).ok()) RP_TRY(store_base(jobs, package));
  }
  const Transaction transaction = jobs.lock();
  if (jobs.is_shared()) RP_TRY(check_not_emptied(jobs, transaction, state, folder));
  if (jobs.is_doomed()) return jobs.commit(false).error();
  for (const std::unique_ptr<ServedJob>& job : jobs.all()) {
    const Status counted = job->count_lost_rounds(transaction, jobs.now());
    if (!counted.ok() && !job->is_stopped_by_damage()) return counted.error();
  }
  for (const JobPackage& package : packages) RP_TRY(check_unchanged(jobs, package.definition));
  for (JobPackage& package : packages) RP_TRY(add_or_renew(jobs, transaction, std::move(package), folder));
  OperatorTokens tokens = RP_TRY(store_operator_tokens(jobs, transaction, options, folder));
  RP_TRY(jobs.commit(false));
  if (jobs.is_shared() && !is_there(mark_of(state, folder))) RP_TRY(write_file(mark_of(state, folder), {}));
  return tokens;
}

std::vector<JobLoop::Observer> observers_for(const ServerFolder& folder) {
  std::vector<JobLoop::Observer> observers = {flare_encoder(), unmasking(), strategy_steps(),
                                              background_evaluation()};
  if (folder.is_mine()) observers.push_back(tensorboard_writer(folder.tensorboard()));
  return observers;
}

std::vector<Route> all_routes(const OperatorTokens& tokens, WaitingParts& parts) {
  std::vector<Route> routes = device_routes(parts);
  std::ranges::move(flare_routes(), std::back_inserter(routes));
  std::ranges::move(admin_routes(), std::back_inserter(routes));
  routes.push_back(access_route(tokens));
  return routes;
}

void warn_of_absent_strategies(const Jobs& jobs) {
  for (const std::unique_ptr<ServedJob>& job : jobs.all()) {
    if (job->has_strategy_step() && !job->strategy().hook && !is_over(job->state().phase))
      log_event(LogLevel::kWarning, "no_strategy",
                {{"job", job->record().name}, {"strategy", job->job().strategy.name}});
  }
}

Status run_and_tell(http::Server& server, const ServeOptions& options, Router& router, JobLoop& loop) {
  const auto withdraw = [&](http::Server*) { options.on_listening(nullptr); };
  const std::unique_ptr<http::Server, decltype(withdraw)> lent(&server, withdraw);
  options.on_listening(&server);
  return server.run(router, [&] { loop.ran_out_of_memory(kNoJob); });
}

}  // namespace

Status serve(ServeOptions options) {
  // So that a bad job file leaves no new folder behind.
  const bool is_new = !postgres::is_url(options.state) && !is_there(ServerFolder::database_in(options.state));
  std::vector<JobPackage> packages;
  if (is_new) packages = RP_TRY(package_jobs(options, nullptr));
  std::unique_ptr<Database> shared;
  if (postgres::is_url(options.state))
    shared = RP_TRY(postgres::open(RP_TRY(postgres::address_of(options.state)), server_schema()));
  const ServerFolder folder = RP_TRY(shared ? ServerFolder::open(options.files, true).within("--files")
                                            : ServerFolder::open(options.state));
  if (options.http.spool.empty()) options.http.spool = folder.path();
  const std::unique_ptr<http::Server> server = RP_TRY(http::Server::listen(options.http));

  std::unique_ptr<Jobs> jobs = RP_TRY(Jobs::open(shared ? std::move(shared) : RP_TRY(open_database(folder)),
                                                 folder.path(), options.unmasker));
  if (!is_new) packages = RP_TRY(package_jobs(options, jobs.get()));
  const OperatorTokens tokens = RP_TRY(store_startup(*jobs, std::move(packages), options, folder));
  jobs->resume();

  const std::shared_ptr<WaitingParts> parts =
      jobs->is_shared() ? parts_in_database(server->spool()->budget) : parts_in_files(server->spool());
  std::vector<JobLoop::Observer> observers = observers_for(folder);
  observers.emplace_back([parts](JobLoop&, Jobs& swept, Time) { parts->sweep(swept); });
  if (options.own_job) adopt_own_job(*jobs, *std::exchange(options.own_job, {}), observers);
  warn_of_absent_strategies(*jobs);

  const size_t count = jobs->all().size();
  JobLoop loop(std::move(jobs), std::move(observers));
  Router router(loop, all_routes(tokens, *parts), tokens);
  log_event(LogLevel::kInfo, "listening", {{"url", server->url()}, {"jobs", count}});
  Status status = run_and_tell(*server, options, router, loop);
  loop.stop();
  log_event(LogLevel::kInfo, "stopped");
  return status;
}

}  // namespace redpoll
