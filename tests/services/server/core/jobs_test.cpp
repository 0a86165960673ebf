#include "services/server/core/jobs.h"

#include <fstream>
#include <future>

#include "base/scratch_folder.h"
#include "services/server/background/observers.h"
#include "support/expect.h"
#include "support/own_postgres.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

JobPackage package_of(std::string_view json) {
  return must(package_job(must(job_from_tree(must(parse_json(json)), {}))));
}

// A job of one place, which a silent device holds.
struct Served {
  Served() {
    const JobPackage package = package_of(
        R"({"model": "builtin:xor", "federation": {"concurrency": 1, "deadline": "1m", "give_up_after": "2m"}})");
    job = must(jobs->add(package, encode_package(package), "", now));
    must(job->handle(CheckIn{"silent"}, now));
    pass(1s);
  }

  void pass(Duration span) {
    for (const Time end = now + span; now < end; now += 1s) {
      jobs->tend(now);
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
  std::unique_ptr<Jobs> jobs =
      must(Jobs::open(must(Database::open(folder / "state.db", server_schema())), folder / "."));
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
  JobDefinition renewed = served.job->definition();
  renewed.token_hash = "new";
  must(served.job->renew_access(renewed));
  served.jobs->abandon(invalid("the disk is full"));
  EXPECT_FALSE(served.jobs->commit(false).ok());
  EXPECT_EQ(served.job->record().token_hash, "");
  must(served.job->renew_access(renewed));
  EXPECT_EQ(served.job->record().token_hash, "new");
}

TEST(Jobs, AReplicaKnowsOfAFirstTaskBeforeItHearsOfIt) {
  const OwnPostgres postgres;
  const JobPackage package = package_of(R"({"model": "builtin:xor"})");
  const std::unique_ptr<Jobs> giver = must(Jobs::open(postgres.connect(), ""));
  giver->take_turn();
  ServedJob* given = must(giver->add(package, encode_package(package), "", giver->now()));
  must(giver->commit(false));

  const std::unique_ptr<Jobs> taker = must(Jobs::open(postgres.connect(), ""));
  ServedJob* taken = taker->find("job");
  EXPECT_FALSE(taken->has_had_task("a"));
  must(taker->commit(false));
  must(given->handle(CheckIn{"a"}, giver->now()));
  must(giver->commit(false));
  EXPECT_TRUE(taken->has_had_task("a"));
}

TEST(Jobs, TheVersionThatAJobFinishesEarlyWithIsScored) {
  const ScratchFolder folder;
  std::ofstream(folder / "test.csv") << "a,b,label\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n";
  const JobPackage package =
      package_of(text(R"({"model": "builtin:xor", "federation": {"concurrency": 1}, "evaluation": {"data": )",
                      to_json(folder / "test.csv"), "}}"));
  std::unique_ptr<Jobs> jobs =
      must(Jobs::open(must(Database::open(folder / "state.db", server_schema())), folder / "."));
  ServedJob* job = must(jobs->add(package, encode_package(package), "", jobs->now()));
  const Reply offer = must(job->handle(CheckIn{"a"}, jobs->now()));
  const Update update{.differences = std::vector<float>(package.layout.differences), .examples = 1};
  must(job->handle(Upload{"a", offer.task->id, &update}, jobs->now()));
  ASSERT_EQ(job->state().version, 1);

  JobLoop loop(std::move(jobs), {background_evaluation()});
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
  ASSERT_TRUE(comes_true([&](Time now) { return job->handle(Control::kFinish, now).ok(); }));
  EXPECT_TRUE(comes_true([&](Time) { return job->store().last_scored_version() == 1; }));
}

}  // namespace
}  // namespace redpoll
