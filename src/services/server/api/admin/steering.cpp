// The routes that change a job's settings and roll it back.
#include <algorithm>

#include "host/job/job_changes.h"
#include "services/server/api/admin/admin_routes.h"
#include "services/server/api/admin/job_views.h"
#include "services/server/api/admin/orders.h"
#include "services/server/core/publication.h"
#include "services/server/core/signing.h"
#include "services/server/core/steering_rules.h"
#include "services/server/core/succession.h"

namespace redpoll::admin {
namespace {

std::optional<http::Response> refuse_if_abandoned(const ServedJob& job, std::string_view verb) {
  const Phase phase = job.state().phase;
  if (!is_over(phase) || phase == Phase::kFinished) return std::nullopt;
  return http::refusal(
      409, "job_over",
      text("cannot ", verb, " ", quote(job.record().name), ": its status is ", name_of(phase),
           ". Submit a new job, with one of this one's versions as its initial_weights"));
}

Result<std::vector<std::string>> assignments_in(const Tree& body, bool has_signatures) {
  Error wrong = invalid(R"(the body needs "changes", a list such as ["local.learning_rate=0.01"])");
  const auto* changes = body.find_as<Tree::List>("changes");
  if (changes == nullptr || (changes->empty() && !has_signatures)) return wrong;
  std::vector<std::string> assignments;
  for (const Tree& change : *changes) {
    if (change.as<std::string>() == nullptr) return wrong;
    assignments.push_back(*change.as<std::string>());
  }
  return assignments;
}

std::string setting_text(const Tree& value) {
  return value.as<std::monostate>() != nullptr ? "not set" : to_json(value);
}

JobEvent event_of(const ServedJob& job, const std::vector<KeyChange>& changes, bool reopened) {
  const std::vector<KeyChange> waiting = changes_between(job.job(), job.registration().latest());
  Tree::List listed;
  std::vector<std::string> phrases;
  for (const KeyChange& change : changes) {
    const bool waits = std::ranges::count(waiting, change.key, &KeyChange::key) > 0;
    listed.emplace_back(
        Tree::Table{{"key", change.key}, {"from", change.from}, {"to", change.to}, {"waits", waits}});
    phrases.push_back(text(change.key, " from ", setting_text(change.from), " to ", setting_text(change.to),
                           waits ? " after the open round" : ""));
  }
  const bool has_other_rounds = std::ranges::count(changes, "federation.rounds", &KeyChange::key) > 0;
  const std::string limit = job.privacy() && has_other_rounds
                                ? text(" Its noise stays, so a device still takes part in at most ",
                                       job.privacy()->limits.max_rounds, " rounds in all.")
                                : "";
  return {"set",
          changes.empty()
              ? "Nothing has changed."
              : text("Changed ", join(phrases), reopened ? ", which reopened the job." : ".", limit),
          {{"changes", std::move(listed)}, {"reopened", reopened}}};
}

// The job's summary, and what the order has done.
Answer reply_to_order(const Call& call, ServedJob& job, const JobEvent& event) {
  Tree::Table view = summary_of(job, call.jobs, call.now);
  view.emplace_back("summary", event.summary);
  view.emplace_back("detail", event.detail);
  return reply_with(std::move(view));
}

// The checks that an order has passed off the loop. Another order may have come in between.
struct Passed {
  std::string trial;                                 // the keys of the job that was tried
  const std::vector<DeletedJob>* deleted = nullptr;  // the deleted jobs, while none can be added
};

Answer change_when_passed(const Call& call, ServedJob& job, const Passed& passed);

Answer change_on_catalogue(const Call& call, const ServedJob& job, const std::string& trial) {
  Lanes& lanes = call.lanes;
  return on_catalogue(
      lanes, [&lanes, request = call.request, id = job.record().id, trial]() -> Result<http::Response> {
        Answer answer;
        const auto change = [&](ServedJob& same, Jobs& jobs, Time now,
                                const std::vector<DeletedJob>& deleted) {
          answer = change_when_passed({request, {}, jobs, now, lanes}, same, {trial, &deleted});
          return Status();
        };
        RP_TRY(lanes.visit_while_none_is_added(id, change));
        if (answer.slow_work)
          return Error{ErrorKind::kIo, "another order has just changed the job; try again"};
        return std::move(answer.response);
      });
}

// A trial of the changed job compiles a step, which is too slow for the loop.
Answer try_changed_job(const Call& call, ServedJob& job, const Job& wanted) {
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  return Answer::later(
      WorkQueue::kAdmin,
      [&lanes = call.lanes, request = call.request, assets, wanted, before = job.registration().latest(),
       metrics = job.custom_metrics(), id = job.record().id]() -> Answer {
        RP_TRY(check_changed_job(assets->package, before, wanted, metrics));
        return Answer::back(
            [&lanes, request, id, tried = to_json(tree_of(wanted))](Jobs& jobs, Time now) -> Answer {
              ServedJob* same = jobs.find(id);
              if (same == nullptr) return http::refusal(404, "no_such_job", "the job has been deleted");
              return change_when_passed({request, {}, jobs, now, lanes}, *same, {tried});
            });
      });
}

Answer change_when_passed(const Call& call, ServedJob& job, const Passed& passed) {
  return once(call.request, job, [&](const Transaction& transaction) -> Answer {
    const Tree body = RP_TRY(body_with(call.request, {"changes", "signatures"}));
    const std::string_view given = RP_TRY(signatures_in(body));
    const std::vector<std::string> assignments = RP_TRY(assignments_in(body, !given.empty()));
    if (std::optional<http::Response> refusal = refuse_if_abandoned(job, "change")) return *refusal;
    RP_TRY(job.assets());
    const Job wanted = RP_TRY(change_job(job.registration().latest(), assignments));
    const bool reopens = RP_TRY(check_change(job, wanted));
    std::string signatures = RP_TRY(signatures_after_change(job, wanted, given, call.now));
    if (to_json(tree_of(wanted)) != passed.trial) return try_changed_job(call, job, wanted);
    const int64_t rounds = wanted.federation.rounds;
    const bool grows =
        rounds != job.registration().latest().federation.rounds && rounds > job.planned_rounds();
    if (reopens || (grows && job.privacy())) {
      if (passed.deleted == nullptr) return change_on_catalogue(call, job, passed.trial);
      RP_TRY(check_no_successor(call.lanes, *passed.deleted, job));
    }
    const std::vector<KeyChange> changes = changes_between(job.registration().latest(), wanted);
    if (reopens) keep_final_version(transaction, job.store());
    const Status changed = job.change(transaction, wanted, reopens, call.now);
    job.store().fail_unless(changed);
    RP_TRY(changed);
    const bool is_signed_anew = signatures != job.registration().definition().signatures;
    job.registration().set_signatures(transaction, std::move(signatures));
    JobEvent event = event_of(job, changes, reopens);
    if (is_signed_anew)
      event.summary = text(changes.empty() ? "" : event.summary + " ", "Took new signatures.");
    if (!changes.empty() || is_signed_anew) job.events().record(transaction, event, call.now);
    return reply_to_order(call, job, event);
  });
}

Result<std::string> version_in_body(const http::Request& request) {
  const Tree body = RP_TRY(body_with(request, {"version"}));
  if (const auto* number = body.find_as<int64_t>("version")) return text(*number);
  if (const auto* name = body.find_as<std::string>("version")) return *name;
  return invalid(R"(the body needs a "version": a number, "best" or "latest")");
}

}  // namespace

Answer list_settings(const Call& /*call*/, ServedJob& job) {
  Tree::List settings;
  if (refuse_if_abandoned(job, "change")) return Answer::at_once(reply_with(table_of("settings", settings)));
  const Tree present = settings_of(job.job());
  for (const auto& [key, value] : settings_of(job.registration().latest())) {
    const Tree now = present.find(key) != nullptr ? *present.find(key) : Tree();
    const bool waits = to_json(now) != to_json(value);
    settings.emplace_back(
        Tree::Table{{"key", key}, {"value", now}, {"pending", waits ? value : Tree()}, {"waits", waits}});
  }
  return Answer::at_once(reply_with(table_of("settings", std::move(settings))));
}

Answer change_settings(const Call& call, ServedJob& job) { return change_when_passed(call, job, {}); }

Answer roll_back(const Call& call, ServedJob& job) {
  return once(call.request, job, [&](const Transaction& transaction) -> Answer {
    const std::string name = RP_TRY(version_in_body(call.request));
    if (std::optional<http::Response> refusal = refuse_if_abandoned(job, "roll back")) return *refusal;
    RP_TRY(check_rollback(job));
    const Result<int64_t> version = version_named(job, name);
    const Result<WeightsFile> stored = version.ok() ? job.weights_file(*version) : version.error();
    if (!stored.ok() && stored.error().kind == ErrorKind::kNotFound)
      return http::refusal(404, "no_such_version", stored.error().message);
    RP_TRY(stored);
    const int64_t dropped = is_over(job.state().phase) ? 0 : job.state().round.updates;
    RP_TRY(job.roll_back(transaction, *version, call.now));
    const JobEvent event{"rollback",
                         text("Rolled back to version ", *version, ", whose weights are now version ",
                              job.state().version, "."),
                         {{"source", *version}, {"dropped_updates", dropped}}};
    job.events().record(transaction, event, call.now);
    return reply_to_order(call, job, event);
  });
}

}  // namespace redpoll::admin
