#include "server/jobs.h"

#include "base/scratch_folder.h"
#include "support/expect.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

// A job of one place, which a silent device holds.
struct Served {
  Served() {
    const Tree keys = must(parse_json(
        R"({"model": "builtin:xor", "federation": {"concurrency": 1, "deadline": "1m", "give_up_after": "2m"}})"));
    const JobPackage package = must(package_job(must(job_from_tree(keys, {}))));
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
  std::unique_ptr<Jobs> jobs = must(Jobs::open(must(Database::open(folder / "state.db")), folder / "."));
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

}  // namespace
}  // namespace redpoll
