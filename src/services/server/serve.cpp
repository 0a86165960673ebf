#include "services/server/serve.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "host/digest/digest.h"
#include "host/job/job_rules.h"
#include "host/setup/job_setup.h"
#include "services/common/log.h"
#include "services/server/api/admin/admin_routes.h"
#include "services/server/api/flare/encoder.h"
#include "services/server/api/router.h"
#include "services/server/background/observers.h"
#include "services/server/core/signing.h"
#include "services/server/core/succession.h"
#include "services/server/core/waiting_parts.h"
#include "services/server/own_job_serving.h"
#include "services/server/server_tokens.h"
#include "services/server/store/schema.h"
#include "services/sql/postgres/postgres.h"

namespace redpoll {
namespace {

// The format that a stored job began with; nothing if it is damaged, as its definition may then be unknown,
// and its status says what to do.
Result<std::optional<int64_t>> format_of(const ListedJob& stored) {
  std::optional<int64_t> format;
  RP_TRY(Lanes::visit(stored, [&](ServedJob& job, Jobs&, Time) {
    if (!job.damage().to_job()) format = job.job().format;
    return Status();
  }));
  return format;
}

// A file whose job is stored is read with the defaults that the job began with. `lanes` is null for a new
// state.
Result<std::vector<JobPackage>> package_jobs(const ServeOptions& options, const Lanes* lanes) {
  if (options.jobs.empty() && !options.overrides.empty()) return invalid("--set needs a job file to change");
  std::vector<JobPackage> packages;
  std::vector<OwnJob> given;
  if (options.own_job) given.push_back(*options.own_job);
  for (const std::string& path : options.jobs) given.push_back({RP_TRY(load_job(path, options.overrides))});
  for (OwnJob& one : given) {
    Job& job = one.job;
    if (const Lanes::Listed stored = lanes != nullptr ? lanes->find(job.name) : nullptr) {
      const std::optional<int64_t> format = RP_TRY(format_of(*stored));
      if (!format) continue;
      job = RP_TRY(in_format(job, *format));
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

Status check_unchanged(const ServedJob& stored, const JobDefinition& given) {
  const std::vector<std::string> differences = stored.registration().differences_from(given);
  if (differences.empty()) return {};
  const std::string& strategy = stored.job().strategy.name;
  const std::string way_back =
      strategy.empty() ? text("undo that", given.job.strategy.name.empty() ? " or leave the file out" : "")
                       : text("give it to redpoll.serve as it was, with its strategy ", quote(strategy));
  return invalid(given.job.source.empty() ? "the job" : given.job.source, ": it differs from the stored job ",
                 quote(given.job.name), ", which is at round ", stored.closed_rounds(), ": ",
                 join(differences, "; "), ". To go on with the stored job, ", way_back,
                 " (`redpoll job set` can then change some of its keys); to start afresh, give the job "
                 "another name or use another state folder");
}

// The job then reads the stored base, and not the user's file, which may change.
Status store_base(Jobs& jobs, JobPackage& package) {
  const std::string hash = package.definition.base_sha256;
  Bases& bases = jobs.bases();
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

// A supervisor starts a server with the same files for ever, and must not bring a deleted job back.
Result<bool> stays_deleted(Lanes& lanes, const JobDefinition& given, const ServeOptions& options) {
  const std::string& name = given.job.name;
  const Lanes::Listed stored = lanes.find(name);
  const auto is_it = [&](const DeletedJob& job) {
    return job.record.name == name && (!stored || stored->record.key < job.record.key) &&
           (!job.definition.ok() || differences_from(*job.definition, job.steering, given).empty());
  };
  const bool is_own = options.own_job && options.own_job->job.name == name;
  return !is_own && std::ranges::any_of(RP_TRY(lanes.deleted_jobs()), is_it);
}

Status add_or_renew(Lanes& lanes, JobPackage package, const ServeOptions& options,
                    const ServerFolder& folder) {
  const JobDefinition& definition = package.definition;
  const std::string& name = definition.job.name;
  if (RP_TRY(stays_deleted(lanes, definition, options))) {
    log_event(LogLevel::kWarning, "job_was_deleted",
              {{"job", name}, {"detail", "it stays deleted; `redpoll job submit` starts it afresh"}});
    return {};
  }
  Lanes::Listed stored = lanes.find(name);
  // An earlier release may have stored the job with its base inside.
  if (package.base() && !(stored && stored->definition.ok() && stored->definition->base_sha256.empty()))
    RP_TRY(lanes.main()->borrow([&](Jobs& jobs, Time) { return store_base(jobs, package); }));
  if (unmasker::Link link(options.unmasker); !stored) RP_TRY(check_with_unmasker(link, package));
  const auto token_hash = [&] { return make_token(folder.token_of(name), "enrolment_token_written"); };
  while (!stored) {
    if (RP_TRY(add_job(lanes, package, token_hash))) return {};
    RP_TRY(lanes.refresh());
    stored = lanes.find(name);
  }
  return Lanes::visit(*stored, [&](ServedJob& job, Jobs&, Time) -> Status {
    const Transaction transaction = job.lock();
    RP_TRY(check_unchanged(job, definition));
    RP_TRY(renew_signatures(transaction, job, definition));
    return job.registration().renew_access(transaction, definition);
  });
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
  if (read_catalogue_revision(jobs.database()).last_key == 0 && is_there(mark_of(database, folder))) {
    return invalid(
        database,
        ": it is empty, but has held a server's state. Restore a backup into it with `redpoll state "
        "copy`; or, to start afresh, delete ",
        mark_of(database, folder));
  }
  Jobs::put_setting(transaction, kSetting, "");
  return {};
}

// Stores all that a start changes. A job file that differs from its stored job changes nothing.
Result<OperatorTokens> store_startup(Lanes& lanes, std::vector<JobPackage> packages,
                                     const ServeOptions& options, const ServerFolder& folder) {
  const std::string state = RP_TRY(name_of_state(options.state));
  if (lanes.is_shared()) {
    RP_TRY(lanes.main()->borrow(
        [&](Jobs& jobs, Time) { return check_not_emptied(jobs, jobs.lock(), state, folder); }));
  }
  for (const JobPackage& package : packages) {
    const Lanes::Listed stored = lanes.find(package.definition.job.name);
    const auto check = [&](ServedJob& job, Jobs&, Time) { return check_unchanged(job, package.definition); };
    if (stored && !RP_TRY(stays_deleted(lanes, package.definition, options)))
      RP_TRY(Lanes::visit(*stored, check));
  }
  for (JobPackage& package : packages) RP_TRY(add_or_renew(lanes, std::move(package), options, folder));
  OperatorTokens tokens;
  RP_TRY(lanes.main()->borrow([&](Jobs& jobs, Time) -> Status {
    tokens = RP_TRY(store_operator_tokens(jobs, jobs.lock(), options, folder));
    return {};
  }));
  if (lanes.is_shared() && !is_there(mark_of(state, folder))) RP_TRY(write_file(mark_of(state, folder), {}));
  return tokens;
}

// `packages` are those of a new state. Another replica may delete a job at any moment of this, and then it
// starts again.
Result<OperatorTokens> start_jobs(Lanes& lanes, std::optional<std::vector<JobPackage>> packages,
                                  const ServeOptions& options, const ServerFolder& folder) {
  const std::vector<Lanes::Listed> before = lanes.jobs();
  Result<std::vector<JobPackage>> given = packages ? std::move(*packages) : package_jobs(options, &lanes);
  Result<OperatorTokens> tokens =
      given.ok() ? store_startup(lanes, std::move(*given), options, folder) : given.error();
  if (tokens.ok() || !lanes.is_shared() || !lanes.refresh().ok()) return tokens;
  const auto is_gone = [&](const Lanes::Listed& listed) { return !lanes.find(listed->record.id); };
  return std::ranges::any_of(before, is_gone) ? start_jobs(lanes, {}, options, folder) : std::move(tokens);
}

Result<std::unique_ptr<Lanes>> open_lanes(const postgres::Handles& handles, const ServeOptions& options,
                                          const ServerFolder& folder) {
  const auto remove_files = [&folder](const JobRecord& record, bool token_too) {
    std::error_code ignored;
    std::filesystem::remove_all(tensorboard_run(folder.tensorboard(), record), ignored);
    if (token_too && is_there(folder.path() + "/tokens"))
      std::filesystem::remove(folder.token_of(record.name), ignored);
  };
  return Lanes::open(handles ? handles(kNoJob) : RP_TRY(open_database(folder)),
                     {folder.path(), handles, options.unmasker, remove_files});
}

// Uploads that wait must leave room for a round on each lane.
JobLoop::Observer spool_watch(const Lanes& lanes, std::shared_ptr<http::Spool> spool) {
  return [&lanes, spool = std::move(spool), last = Time()](JobLoop& loop, Jobs&, Time now) mutable {
    if (&loop != lanes.main().get() || std::chrono::abs(now - last) < std::chrono::milliseconds(200)) return;
    last = now;
    int64_t bytes = 0;
    for (const std::shared_ptr<JobLoop>& lane : lanes.all()) bytes += lane->bytes_for_a_round();
    spool->leave_free(static_cast<uint64_t>(bytes));
  };
}

std::vector<JobLoop::Observer> observers_for(const ServerFolder& folder,
                                             const std::vector<JobLoop::Observer>& watches) {
  std::vector<JobLoop::Observer> observers = {flare_encoder(), unmasking(), strategy_steps(),
                                              background_evaluation()};
  if (folder.is_mine()) observers.push_back(tensorboard_writer(folder.tensorboard()));
  observers.insert(observers.end(), watches.begin(), watches.end());
  return observers;
}

std::vector<Route> all_routes(const OperatorTokens& tokens, WaitingParts& parts) {
  std::vector<Route> routes = device_routes(parts);
  std::ranges::move(flare_routes(), std::back_inserter(routes));
  std::ranges::move(admin_routes(), std::back_inserter(routes));
  routes.push_back(access_route(tokens));
  return routes;
}

void warn_of_absent_strategies(const Lanes& lanes) {
  for (const Lanes::Listed& listed : lanes.jobs()) {
    static_cast<void>(Lanes::visit(*listed, [](ServedJob& job, Jobs&, Time) {
      if (job.has_strategy_step() && !job.strategy().hook && !is_over(job.state().phase))
        log_event(LogLevel::kWarning, "no_strategy",
                  {{"job", job.record().name}, {"strategy", job.job().strategy.name}});
      return Status();
    }));
  }
}

Status run_and_tell(http::Server& server, const ServeOptions& options, Router& router, const Lanes& lanes) {
  const auto withdraw = [&](http::Server*) { options.on_listening(nullptr); };
  const std::unique_ptr<http::Server, decltype(withdraw)> lent(&server, withdraw);
  options.on_listening(&server);
  return server.run(router, [&] { lanes.ran_out_of_memory(); });
}

}  // namespace

Status serve(ServeOptions options) {
  // So that a bad job file leaves no new folder behind.
  const bool is_new = !postgres::is_url(options.state) && !is_there(ServerFolder::database_in(options.state));
  std::optional<std::vector<JobPackage>> packages;
  if (is_new) packages = RP_TRY(package_jobs(options, nullptr));
  postgres::Handles shared;
  if (postgres::is_url(options.state))
    shared = RP_TRY(postgres::open_handles(RP_TRY(postgres::address_of(options.state)), server_schema()));
  const ServerFolder folder = RP_TRY(shared ? ServerFolder::open(options.files, true).within("--files")
                                            : ServerFolder::open(options.state));
  if (options.http.spool.empty()) options.http.spool = folder.path();
  const std::unique_ptr<http::Server> server = RP_TRY(http::Server::listen(options.http));

  const std::unique_ptr<Lanes> lanes = RP_TRY(open_lanes(shared, options, folder));
  const OperatorTokens tokens = RP_TRY(start_jobs(*lanes, std::move(packages), options, folder));
  std::vector<JobLoop::Observer> watches = {spool_watch(*lanes, server->spool())};
  if (options.own_job) watches.push_back(RP_TRY(adopt_own_job(*lanes, *std::exchange(options.own_job, {}))));
  warn_of_absent_strategies(*lanes);
  return_free_memory();

  const std::shared_ptr<WaitingParts> parts =
      shared ? parts_in_database(server->spool()->budget) : parts_in_files(server->spool());
  watches.emplace_back([parts](JobLoop&, Jobs& swept, Time) { parts->sweep(swept); });
  Router router(*lanes, all_routes(tokens, *parts), tokens);
  lanes->start([&folder, watches] { return observers_for(folder, watches); });
  log_event(LogLevel::kInfo, "listening", {{"url", server->url()}, {"jobs", lanes->jobs().size()}});
  Status status = run_and_tell(*server, options, router, *lanes);
  lanes->stop();
  log_event(LogLevel::kInfo, "stopped");
  return status;
}

}  // namespace redpoll
