#include "services/server/core/jobs.h"

#include <fstream>
#include <future>

#include "base/scratch_folder.h"
#include "services/common/secrets.h"
#include "services/server/api/devices.h"
#include "services/server/background/observers.h"
#include "services/server/store/schema.h"
#include "support/expect.h"
#include "support/own_postgres.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

JobPackage package_of(std::string_view json) {
  return must(package_job(must(job_from_tree(must(parse_json(json)), {}))));
}

// It holds the job with the key 1, which it first stores if it is given one.
std::unique_ptr<Jobs> jobs_in(std::unique_ptr<Database> database, const std::string& folder,
                              const std::optional<JobPackage>& package = {},
                              const std::string& token_hash = "", std::optional<Time> created = {}) {
  auto jobs = std::make_unique<Jobs>(std::move(database), folder);
  if (package) {
    jobs->store_new(jobs->lock(), {1, "id", "job", created.value_or(jobs->now()), token_hash}, *package);
    must(jobs->commit(false));
  }
  must(jobs->take_on(1));
  return jobs;
}

// A job of one client slot, which a silent device holds.
struct Served {
  Served() {
    const JobPackage package = package_of(
        R"({"model": "builtin:xor", "federation": {"concurrency": 1, "deadline": "1m", "give_up_after": "2m"}})");
    jobs =
        jobs_in(must(Database::open(folder / "state.db", server_schema())), folder / ".", package, "", now);
    job = jobs->find("job");
    must(job->check_in({"silent"}, now));
    pass(1s);
  }

  void pass(Duration span) {
    for (const Time end = now + span; now < end; now += 1s) {
      jobs->maintain(now);
      must(jobs->commit(false));
    }
  }

  void expect_one_more_deadline() {
    pass(55s);
    EXPECT_EQ(job->state().tasks[TaskState::kOpen], 1);
    pass(10s);
    EXPECT_EQ(job->state().tasks[TaskState::kExpired], 1);
    EXPECT_EQ(job->state().phase, Phase::kRunning);
    pass(1min);
    EXPECT_EQ(job->state().phase, Phase::kGaveUp);
  }

  ScratchFolder folder;
  std::unique_ptr<Jobs> jobs;
  ServedJob* job = nullptr;
  Time now = 1000h;
};

TEST(Jobs, AJumpOfTheClockNeitherEndsNorStallsAJob) {
  for (const Duration jump : {24h, -24h}) {
    Served served;
    served.now += jump;
    served.expect_one_more_deadline();
  }
}

TEST(Jobs, TasksHaveAWholeDeadlineAfterStorageTrouble) {
  Served served;
  served.pass(50s);
  served.jobs->abandon(invalid("the disk is full"));
  EXPECT_FALSE(served.jobs->commit(false).ok());
  served.expect_one_more_deadline();
  EXPECT_FALSE(served.jobs->storage_trouble());
}

TEST(Jobs, AnAccessThatWasNotStoredIsForgotten) {
  Served served;
  JobDefinition renewed = served.job->registration().definition();
  renewed.token_hash = "new";
  must(served.job->registration().renew_access(served.job->lock(), renewed));
  served.jobs->abandon(invalid("the disk is full"));
  EXPECT_FALSE(served.jobs->commit(false).ok());
  EXPECT_EQ(served.job->record().token_hash, "");
  must(served.job->registration().renew_access(served.job->lock(), renewed));
  EXPECT_EQ(served.job->record().token_hash, "new");
}

TEST(Jobs, AReplicaKnowsOfAFirstTaskBeforeItHearsOfIt) {
  const OwnPostgres postgres;
  const JobPackage package = package_of(R"({"model": "builtin:xor"})");
  const std::unique_ptr<Jobs> giver = jobs_in(postgres.connect(), "", package);
  ServedJob* given = giver->find("job");

  const std::unique_ptr<Jobs> taker = jobs_in(postgres.connect(), "");
  ServedJob* taken = taker->find("job");
  EXPECT_FALSE(taken->store().has_had_task("a"));
  must(taker->commit(false));
  must(given->check_in({"a"}, giver->now()));
  must(giver->commit(false));
  EXPECT_TRUE(taken->store().has_had_task("a"));
}

TEST(Jobs, AReplicaRefusesAReplacedTokenBeforeItHearsOfTheNewOne) {
  const OwnPostgres postgres;
  const std::unique_ptr<Jobs> first =
      jobs_in(postgres.connect(), "", package_of(R"({"model": "builtin:xor"})"), hash_secret("old"));
  ServedJob& job = *first->find("job");
  const std::unique_ptr<Jobs> second = jobs_in(postgres.connect(), "");

  job.registration().set_token_hash(job.lock(), hash_secret("new"));
  must(first->commit(false));
  const auto enrols_with = [&](std::string_view token) {
    return !std::holds_alternative<Denial>(
        enrol(*second->find("job"), {.device = "a"}, {.bearer = std::string(token), .now = second->now()}));
  };
  EXPECT_FALSE(enrols_with("old"));
  EXPECT_TRUE(enrols_with("new"));
}

// The holder never commits, so a replica that asked for the lock would cut it off as frozen.
TEST(Jobs, AReplicaTellsADeviceToWaitWithoutTheLock) {
  const OwnPostgres postgres;
  const std::unique_ptr<Jobs> holder = jobs_in(
      postgres.connect(), "", package_of(R"({"model": "builtin:xor", "federation": {"concurrency": 1}})"));
  ServedJob& job = *holder->find("job");
  EXPECT_EQ(must(job.check_in({"a"}, holder->now())).verdict, Verdict::kTask);
  must(holder->commit(false));
  const std::unique_ptr<Jobs> other = jobs_in(postgres.connect(), "");
  must(other->find("job")->assets());
  must(other->commit(false));

  holder->lock();
  EXPECT_EQ(must(other->find("job")->check_in({"b"}, other->now())).verdict, Verdict::kRoundFull);
  EXPECT_FALSE(other->has_changes());
  EXPECT_TRUE(holder->commit(false).ok());
}

TEST(Jobs, TheVersionThatAJobFinishesEarlyWithIsScored) {
  const ScratchFolder folder;
  std::ofstream(folder / "test.csv") << "a,b,label\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n";
  const JobPackage package =
      package_of(text(R"({"model": "builtin:xor", "federation": {"concurrency": 1}, "evaluation": {"data": )",
                      to_json(folder / "test.csv"), "}}"));
  std::unique_ptr<Jobs> jobs =
      jobs_in(must(Database::open(folder / "state.db", server_schema())), folder / ".", package);
  ServedJob* job = jobs->find("job");
  const Reply offer = must(job->check_in({"a"}, jobs->now()));
  const Update update{.differences = std::vector<float>(package.layout.differences), .examples = 1};
  must(job->handle(job->lock(), Upload{"a", offer.task->id, &update}, jobs->now()));
  ASSERT_EQ(job->state().version, 1);

  JobLoop loop(std::move(jobs));
  loop.start({background_evaluation()});
  const auto comes_true = [&](const std::function<bool(Time)>& holds) {
    for (int attempt = 0; attempt < 3000; ++attempt) {
      const auto outcome = std::make_shared<std::promise<bool>>();
      loop.post({.run =
                     [&, outcome](Jobs&, Time now) {
                       outcome->set_value(holds(now));
                       return Answer();
                     },
                 .on_stored_state = true});
      if (outcome->get_future().get()) return true;
      std::this_thread::sleep_for(10ms);
    }
    return false;
  };
  ASSERT_TRUE(comes_true([&](Time) { return job->store().last_scored_version() == 0; }));
  ASSERT_TRUE(comes_true([&](Time now) { return job->handle(job->lock(), Control::kFinish, now).ok(); }));
  EXPECT_TRUE(comes_true([&](Time) { return job->store().last_scored_version() == 1; }));
}

}  // namespace
}  // namespace redpoll
