#include <sqlite3.h>

#include <deque>

#include "base/files.h"
#include "base/scratch_folder.h"
#include "host/coordinator/memory_store.h"
#include "services/server/store/job_rows.h"
#include "services/server/store/job_store.h"
#include "services/server/store/stored_sum.h"
#include "support/coordinated.h"
#include "support/own_postgres.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

// A job's store, with the connection that it has to itself.
struct Replica {
  Replica(std::unique_ptr<Database> opened, int64_t job, bool is_first)
      : database(std::move(opened)), store(*database, job) {
    const Transaction transaction = database->lock();
    is_first ? store.create(transaction, one_weight(), {}, Time()) : store.reload();
    store.use_layout(&layout);
    commit();
    database->on_lock([this, job] { store.catch_up(read_summary(*database, job)); });
  }

  void commit() {
    if (store.has_changes() || store.has_new_counts()) store.flush(database->lock());
    must(database->commit());
  }

  UpdateLayout layout = one_weight_layout();
  std::unique_ptr<Database> database;
  JobStore store;
};

// Replicas that hold the lock in rotation, as one store.
class Rotation final : public WritableStore {
 public:
  Rotation(const std::function<std::unique_ptr<Database>()>& connect, int64_t job, size_t replicas) {
    for (size_t i = 0; i < replicas; ++i) replicas_.emplace_back(connect(), job, i == 0);
    lock();
  }

  Transaction lock() { return replicas_[current_].database->lock(); }
  JobStore& current() { return replicas_[current_].store; }
  const JobStore& current() const { return replicas_[current_].store; }

  void commit() {
    replicas_[current_].commit();
    current_ = (current_ + 1) % replicas_.size();
    lock();
  }

  void lose_transaction() {
    Database& database = *replicas_[current_].database;
    current().flush(lock());
    database.fail(invalid("the disk is full"));
    EXPECT_FALSE(database.commit().ok());
    lock();
    current().reload();
  }

  JobState state() const override { return current().state(); }
  std::shared_ptr<const NamedTensors> weights() const override { return current().weights(); }
  std::span<const UpdateSum> sums() const override { return current().sums(); }
  ServerState server_state() const override { return current().server_state(); }
  NoiseBuffers noise_buffers() const override { return current().noise_buffers(); }
  std::optional<TaskRow> task(int64_t id) const override { return current().task(id); }
  std::optional<TaskRow> latest_task_of(const std::string& device, TaskKind kind) const override {
    return current().latest_task_of(device, kind);
  }
  std::vector<TaskRow> open_tasks(Time due) const override { return current().open_tasks(due); }
  std::vector<TaskRow> open_tasks_before(int64_t version) const override {
    return current().open_tasks_before(version);
  }
  Status apply(const Changes& changes) override { return current().apply(lock(), changes); }

 private:
  std::deque<Replica> replicas_;
  size_t current_ = 0;
};

// By the number of replicas on PostgreSQL; 0 for SQLite.
class Stored : public testing::TestWithParam<size_t> {
 protected:
  Rotation new_job() {
    if (GetParam() > 0 && !postgres_) postgres_.emplace();
    const auto connect = [&] {
      return postgres_ ? postgres_->connect() : must(Database::open(folder_ / "state.db", server_schema()));
    };
    return {connect, ++jobs_, std::max<size_t>(1, GetParam())};
  }

 private:
  ScratchFolder folder_;
  std::optional<OwnPostgres> postgres_;
  int64_t jobs_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Each, Stored, testing::Values(0, 1, 3), [](const auto& one) {
  return one.param == 0 ? std::string("Sqlite") : text("Postgres", one.param);
});

// The chaos checks its rules after each event, on each store.
TEST_P(Stored, EndsAsTheStoreInMemoryDoesThoughItIsReadAgainAndAgain) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Chaos chaos(seed);
    MemoryStore memory(one_weight(), one_weight_layout(), chaos.settings);
    chaos.run(memory, 800);

    Rotation stored = new_job();
    Chaos(seed).run(stored, 800, [&, events = 0]() mutable {
      if (++events % 7 == 0) stored.commit();
      if (events % 28 == 0) stored.current().reload();
    });
    EXPECT_EQ(stored.state(), memory.state());
    EXPECT_EQ(stored.sum(), memory.sum());
    EXPECT_EQ(*stored.weights(), *memory.weights());
    for (const auto& [version, score] : memory.scores()) {
      // A sheet's total leaves out a report that is far beyond the rest.
      ScoreSheet sheet = stored.current().rounds(version, 1).at(0).on_devices.value();
      for (const Score& report : sheet.extremes) sheet.others += report;
      EXPECT_EQ(sheet.others.loss_sum, score.loss_sum);
    }
  }
}

TEST_P(Stored, KeepsTheFurtherDigitsOfASumForOneRound) {
  Rotation stored = new_job();
  Driver driver(stored, {.concurrency = 4, .updates_per_round = 4});
  float expected = 0;
  for (const std::array<float, 4>& round :
       {std::array{0x1p100F, 0x1p-100F, -0x1p100F, 0.0F}, std::array{4.0F, 4.0F, 4.0F, 4.0F}}) {
    for (size_t i = 0; i < round.size(); ++i) {
      driver.contribute(text(i), round[i]);
      stored.commit();
      stored.current().reload();
    }
    ASSERT_TRUE(driver.advances());
    stored.commit();
    expected = expected == 0 ? 0x1p-102F : 4;
    EXPECT_EQ(driver.weight(), expected);
  }
}

TEST_P(Stored, ForgetsAllOfAFailedTransaction) {
  Rotation stored = new_job();
  Driver driver(stored, {.concurrency = 2, .updates_per_round = 2});
  driver.contribute("a", 1);
  const int64_t task = driver.task_of("b");
  stored.commit();
  driver.upload("b", task, 100);
  EXPECT_TRUE(driver.advances());
  stored.lose_transaction();

  EXPECT_EQ(stored.current().kept_versions(), std::vector<int64_t>{0});
  EXPECT_EQ(driver.upload("b", task, 3).verdict, Verdict::kEnded);
  EXPECT_TRUE(driver.advances());
  EXPECT_EQ(driver.weight(), 2);
}

TEST_P(Stored, SumsARoundAcrossManyRestarts) {
  Rotation stored = new_job();
  Driver driver(stored, {.concurrency = 121, .updates_per_round = 121});
  for (int i = 0; i <= 120; ++i) {
    driver.contribute(text(i), static_cast<float>(i));
    stored.commit();
    if (i % 2 == 0) stored.current().reload();
  }
  EXPECT_TRUE(driver.advances());
  EXPECT_EQ(driver.weight(), 60);
}

TEST_P(Stored, KeepsTheVersionsThatAreInUseAndKnowsTheBest) {
  Rotation stored = new_job();
  Driver driver(stored, {.mode = Mode::kAsync, .concurrency = 2, .updates_per_round = 1});
  for (const int64_t correct : {1, 5, 9, 9, 2, 3}) {
    stored.current().put_score(stored.lock(), driver.state().version,
                               {10, 10, correct == 2 ? NAN : 1, 10, correct});
    stored.current().consider_as_best(stored.lock(), Job{.evaluation = {.best_metric = "accuracy"}},
                                      driver.state().version);
    if (correct == 5) driver.task_of("slow");
    driver.contribute("quick", 1);
    EXPECT_TRUE(driver.advances());
    stored.commit();
  }
  EXPECT_EQ(stored.current().best_version(), 2);
  EXPECT_EQ(stored.current().unused_versions(5), (std::vector<int64_t>{0, 2, 3, 4}));
  for (const int64_t version : {0, 3, 4}) stored.current().drop_version(stored.lock(), version);
  stored.commit();
  EXPECT_EQ(stored.current().kept_versions(), (std::vector<int64_t>{1, 2, 5, 6}));
  EXPECT_FALSE(stored.current().weights_file(3, true));
  EXPECT_EQ(stored.current().rounds(0, 100).size(), 7);
}

TEST_P(Stored, KeepsAnyTextAndAddsUpCounts) {
  using namespace std::string_literals;
  Rotation stored = new_job();
  for (const std::string& odd : {""s, "a\0b"s, "\xFF\xC3"s,
                                 "\x01"
                                 "41"s,
                                 "'; DROP TABLE notes; -- ? \xC3\xA9"s}) {
    stored.current().put_note(stored.lock(), odd, odd);
    stored.current().count("event", "cohort");
    stored.commit();
    EXPECT_EQ(stored.current().note(odd), odd);
  }
  EXPECT_EQ(stored.current().counts().at(0).count, 5);
}

static_assert(!std::is_copy_constructible_v<Transaction> && !std::is_move_constructible_v<Transaction>);
static_assert(!std::is_constructible_v<Transaction, Database&, uint64_t>);

TEST(DatabaseDeathTest, AWriteThroughATransactionThatHasEndedAbortsOnSqliteToo) {
  const ScratchFolder folder;
  const std::unique_ptr<Database> database = must(Database::open(folder / "state.db", server_schema()));
  const Transaction transaction = database->lock();
  transaction.write("DELETE FROM notes");
  must(database->commit());
  EXPECT_DEATH(transaction.write("DELETE FROM notes"), "transaction_number_");
}

TEST(StoredSum, OfAnEarlierReleaseHasEveryRowOfATableAndIsRead) {
  const ScratchFolder folder;
  const std::unique_ptr<Database> database = must(Database::open(folder / "state.db", server_schema()));
  UpdateLayout layout{.parts = {{.name = "table", .size = 4}}, .differences = 4};
  UpdateSum earlier = empty_sum(layout);
  accumulate(earlier, {.differences = {0, 0, 1, 1e9F}}, layout, 3);
  const BlobKey blob{1, BlobKind::kSum};
  const std::string key = write_sum(database->lock(), blob, earlier);

  layout.parts[0].row_size = 2;
  UpdateSum sum = empty_sum(layout);
  ASSERT_TRUE(read_sum(*database, blob, key, &sum));
  accumulate(sum, {.differences = {1, 1}, .rows = {{.size = 4, .row_size = 2, .rows = {1}}}}, layout, 2);
  EXPECT_EQ(totals_of(sum).differences, (std::vector<double>{0, 0, 5, 3e9 + 2}));
}

TEST(Database, CopiesEveryTable) {
  const ScratchFolder folder;
  std::set<std::string> stored;
  must(Database::open(folder / "state.db", server_schema()))
      ->read("SELECT name FROM sqlite_master WHERE type = 'table'", {},
             [&](const SqlRow& row) { stored.emplace(row.text(0)); });
  // Each file counts its own commits, `Bases` copies the bases, devices send their parts again, and a copy
  // has all its jobs in one database.
  std::set<std::string> listed = {"commits", "bases", "parts", "jobs_apart"};
  for (const Table& table : server_tables()) listed.emplace(table.name);
  EXPECT_EQ(stored, listed);
}

TEST(Database, RefusesWhatItDidNotWriteOrCannotKnow) {
  const ScratchFolder folder;
  const auto opened_after = [&](const std::string& name, const char* sql) {
    sqlite3* handle = nullptr;
    sqlite3_open((folder / name).c_str(), &handle);
    EXPECT_EQ(sqlite3_exec(handle, sql, nullptr, nullptr, nullptr), SQLITE_OK);
    sqlite3_close(handle);
    return Database::open(folder / name, server_schema());
  };
  must(Database::open(folder / "ours", server_schema()));
  EXPECT_TRUE(fails_with(opened_after("ours", "PRAGMA user_version = 99"), {"a newer Redpoll wrote it"}));
  EXPECT_TRUE(fails_with(opened_after("other", "CREATE TABLE photos (id)"), {"not a Redpoll server's"}));
  EXPECT_EQ(must(read_file(folder / "other", 1 << 20)).at(18), std::byte{1})
      << "it now has a write-ahead log";
  must(write_file(folder / "text", bytes_of(std::string(5000, 'x'))));
  EXPECT_TRUE(fails_with(Database::open(folder / "text", server_schema()), {"not a database"}));
}

}  // namespace
}  // namespace redpoll
