#include <sqlite3.h>

#include "base/files.h"
#include "base/scratch_folder.h"
#include "federation/memory_store.h"
#include "server/pacing.h"
#include "server/store/job_store.h"
#include "support/coordinated.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

struct OnDisk {
  OnDisk() {
    store.create(one_weight(), Time());
    store.use_layout(&layout);
    commit();
  }

  void commit() {
    store.flush(true);
    must(database->commit());
  }

  void lose_transaction() {
    store.flush(true);
    database->fail(invalid("the disk is full"));
    EXPECT_FALSE(database->commit().ok());
    store.reload();
  }

  ScratchFolder folder;
  UpdateLayout layout = one_weight_layout();
  std::unique_ptr<Database> database = must(Database::open(folder / "state.db"));
  JobStore store{*database, 1};
};

TEST(JobStore, EndsAsTheStoreInMemoryDoesThoughItIsReadAgainAndAgain) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Chaos chaos(seed);
    MemoryStore memory(one_weight(), one_weight_layout(), chaos.settings);
    chaos.run(memory, 800);

    OnDisk disk;
    Chaos(seed).run(disk.store, 800, [&, events = 0]() mutable {
      if (++events % 7 != 0) return;
      disk.store.flush(false);
      disk.store.reload();
    });
    EXPECT_EQ(disk.store.state(), memory.state());
    EXPECT_EQ(disk.store.sum(), memory.sum());
    EXPECT_EQ(*disk.store.weights(), *memory.weights());
    for (const auto& [version, score] : memory.scores())
      EXPECT_EQ(disk.store.rounds(version, 1).at(0).on_devices.value().total.loss_sum, score.loss_sum);
  }
}

TEST(JobStore, ForgetsAllOfAFailedTransaction) {
  OnDisk disk;
  Driver driver(disk.store, {.concurrency = 2, .updates_per_round = 2});
  driver.contribute("a", 1);
  const int64_t task = driver.task_of("b");
  disk.commit();
  driver.upload("b", task, 100);
  EXPECT_TRUE(driver.advances());
  disk.lose_transaction();

  EXPECT_EQ(disk.store.kept_versions(), std::vector<int64_t>{0});
  EXPECT_EQ(driver.upload("b", task, 3).verdict, Verdict::kEnded);
  EXPECT_TRUE(driver.advances());
  EXPECT_EQ(driver.weight(), 2);
}

TEST(JobStore, KeepsTheVersionsThatAreInUseAndKnowsTheBest) {
  OnDisk disk;
  Driver driver(disk.store, {.mode = "async", .concurrency = 2, .updates_per_round = 1});
  for (const int64_t correct : {1, 5, 9, 9, 2, 3}) {
    disk.store.put_score(driver.state().version, {10, 10, correct == 2 ? NAN : 1, 10, correct});
    if (correct == 5) driver.task_of("slow");
    driver.contribute("quick", 1);
    EXPECT_TRUE(driver.advances());
  }
  EXPECT_EQ(disk.store.best_version(), 2);
  disk.store.drop_versions(5, {2});
  disk.commit();
  EXPECT_EQ(disk.store.kept_versions(), (std::vector<int64_t>{1, 2, 5, 6}));
  EXPECT_FALSE(disk.store.weights_file(3, true));
  EXPECT_EQ(disk.store.rounds(0, 100).size(), 7);
}

TEST(Database, RefusesWhatItDidNotWriteOrCannotKnow) {
  const ScratchFolder folder;
  const auto opened_after = [&](const std::string& name, const char* sql) {
    sqlite3* handle = nullptr;
    sqlite3_open((folder / name).c_str(), &handle);
    EXPECT_EQ(sqlite3_exec(handle, sql, nullptr, nullptr, nullptr), SQLITE_OK);
    sqlite3_close(handle);
    return Database::open(folder / name);
  };
  must(Database::open(folder / "ours"));
  EXPECT_TRUE(fails_with(opened_after("ours", "PRAGMA user_version = 99"), {"a newer Redpoll wrote it"}));
  EXPECT_TRUE(fails_with(opened_after("other", "CREATE TABLE photos (id)"), {"not a Redpoll server's"}));
  must(write_file(folder / "text", bytes_of(std::string(5000, 'x'))));
  EXPECT_TRUE(fails_with(Database::open(folder / "text"), {"not a database"}));
}

// Replies a second after two minutes, to devices that all come at once and then obey.
double settled_rate(size_t devices) {
  Pacing pacing;
  std::multiset<Time> arrivals;
  for (size_t i = 0; i < devices; ++i) arrivals.insert(Time(i / 20));
  int64_t replies = 0;
  while (*arrivals.begin() < 150s) {
    const Time now = arrivals.extract(arrivals.begin()).value();
    replies += now >= 120s ? 1 : 0;
    arrivals.insert(now + pacing.next_wait(now));
  }
  return static_cast<double>(replies) / 30;
}

TEST(Pacing, IsUnderASecondWhenQuietAndFollowsTheLoad) {
  Pacing pacing;
  std::set<Duration> waits;
  for (Time now{}; now < 10s; now += 10ms) waits.insert(pacing.next_wait(now));
  EXPECT_LT(*waits.rbegin(), 700ms);
  EXPECT_GT(waits.size(), 100);

  for (int i = 0; i < 40'000; ++i) pacing.next_wait(10s);
  EXPECT_GT(pacing.next_wait(10s), 1min);
  EXPECT_LT(pacing.next_wait(20s), 700ms);
  EXPECT_NEAR(settled_rate(10'000), 1800, 300);
}

}  // namespace
}  // namespace redpoll
