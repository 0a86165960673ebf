#include "services/server/store/schema.h"

namespace redpoll {
namespace {

constexpr const char* kSteps[] = {R"sql(
CREATE TABLE jobs (
  job INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, created INTEGER NOT NULL,
  token_hash TEXT NOT NULL, definition TEXT NOT NULL);
-- A revision rises with each write, so a replica can tell whether it has seen the latest.
CREATE TABLE summaries (job INTEGER PRIMARY KEY, summary TEXT NOT NULL, revision INTEGER NOT NULL);

-- The package, the open round's partial sums, the optimiser's moments, and each kept version's weights, in parts.
CREATE TABLE blobs (
  job INTEGER NOT NULL, kind INTEGER NOT NULL, number INTEGER NOT NULL, part INTEGER NOT NULL,
  bytes BLOB NOT NULL, PRIMARY KEY (job, kind, number, part));
CREATE TABLE versions (
  job INTEGER, version INTEGER, size INTEGER NOT NULL, crc32 INTEGER NOT NULL,
  PRIMARY KEY (job, version)) WITHOUT ROWID;

CREATE TABLE rounds (
  job INTEGER, version INTEGER, closed INTEGER NOT NULL, updates INTEGER NOT NULL,
  fresh_weight INTEGER NOT NULL, examples INTEGER NOT NULL, loss_sum REAL NOT NULL,
  staleness INTEGER NOT NULL, bytes_up INTEGER NOT NULL, bytes_down INTEGER NOT NULL,
  PRIMARY KEY (job, version)) WITHOUT ROWID;
-- A sheet is JSON: the sums of the scores, and their spread.
CREATE TABLE scores (
  job INTEGER, version INTEGER, by_devices INTEGER, sheet TEXT NOT NULL, PRIMARY KEY (job, version, by_devices));

-- Each device's latest task of each kind. State 0 is open.
CREATE TABLE tasks (
  job INTEGER, id INTEGER, device TEXT NOT NULL, version INTEGER NOT NULL, deadline INTEGER NOT NULL,
  state INTEGER NOT NULL, kind INTEGER NOT NULL, ended INTEGER NOT NULL, cohort TEXT NOT NULL,
  participations INTEGER NOT NULL, last_round INTEGER NOT NULL, PRIMARY KEY (job, id)) WITHOUT ROWID;
CREATE UNIQUE INDEX tasks_by_device ON tasks (job, device, kind);
CREATE INDEX open_tasks_by_deadline ON tasks (job, deadline) WHERE state = 0;
CREATE INDEX open_tasks_by_version ON tasks (job, version) WHERE state = 0;
-- Of the masked updates in the open round's sum.
CREATE TABLE seeds (job INTEGER, task INTEGER, sealed BLOB NOT NULL, PRIMARY KEY (job, task)) WITHOUT ROWID;

CREATE TABLE devices (
  job INTEGER, id TEXT, credential_hash TEXT, expires INTEGER NOT NULL, revoked INTEGER NOT NULL,
  PRIMARY KEY (job, id)) WITHOUT ROWID;
CREATE INDEX devices_by_credential ON devices (job, credential_hash, expires, revoked);

CREATE TABLE counts (
  job INTEGER, cohort TEXT, event TEXT, count INTEGER NOT NULL, PRIMARY KEY (job, cohort, event)) WITHOUT ROWID;
-- Those of job 0 are the server's own.
CREATE TABLE notes (job INTEGER, name TEXT, content TEXT NOT NULL, PRIMARY KEY (job, name)) WITHOUT ROWID;
)sql",
                                  R"sql(
ALTER TABLE tasks ADD COLUMN expiries INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN outlier_round INTEGER NOT NULL DEFAULT 0;
)sql",
                                  R"sql(
-- Of the definition and of the summary. Null in a row that was last written by release 0.1.0.
ALTER TABLE jobs ADD COLUMN crc32 INTEGER;
ALTER TABLE summaries ADD COLUMN crc32 INTEGER;
)sql",
                                  R"sql(
-- In parts, and only on PostgreSQL. A state folder has them as files.
CREATE TABLE bases (sha256 TEXT NOT NULL, part INTEGER NOT NULL, bytes BLOB NOT NULL, PRIMARY KEY (sha256, part));
)sql",
                                  R"sql(
-- Of the blob that says in which version each row of the tables last changed, as that was at this version.
-- From this step on, a stored sum may also leave out the rows of a table, which no earlier replica can read.
ALTER TABLE versions ADD COLUMN rows_crc32 INTEGER;
)sql",
                                  R"sql(
-- What an operator has done to a job. A detail is JSON.
CREATE TABLE events (
  job INTEGER, number INTEGER, happened INTEGER NOT NULL, version INTEGER NOT NULL, kind TEXT NOT NULL,
  summary TEXT NOT NULL, detail TEXT NOT NULL, PRIMARY KEY (job, number));
-- The reply to each order that came with a key, for when it is sent again.
CREATE TABLE orders (
  job INTEGER, idempotency_key TEXT, request_hash TEXT NOT NULL, reply TEXT NOT NULL,
  PRIMARY KEY (job, idempotency_key));
)sql",
                                  R"sql(
-- A device's user, about when it was last heard from, and whether it has only come from an earlier job.
ALTER TABLE devices ADD COLUMN subject TEXT NOT NULL DEFAULT '';
ALTER TABLE devices ADD COLUMN seen INTEGER NOT NULL DEFAULT 0;
ALTER TABLE devices ADD COLUMN inherited INTEGER NOT NULL DEFAULT 0;
CREATE INDEX devices_by_subject ON devices (job, subject) WHERE subject <> '';
-- Where a job counts users, a task's `device` is the user, and this is the user's device that holds it.
ALTER TABLE tasks ADD COLUMN holder TEXT NOT NULL DEFAULT '';
)sql",
                                  R"sql(
-- Of the updates that are on their way, and only on PostgreSQL. A lone server has them as files.
CREATE TABLE parts (
  job INTEGER NOT NULL, task INTEGER NOT NULL, start INTEGER NOT NULL, upload TEXT NOT NULL,
  total INTEGER NOT NULL, bytes BLOB NOT NULL, PRIMARY KEY (job, task, start));
CREATE INDEX first_parts ON parts (total) WHERE start = 0;
)sql",
                                  R"sql(
-- So that no key is used twice, and later jobs count what a private one has spent.
CREATE TABLE deleted_jobs (
  job INTEGER PRIMARY KEY, id TEXT NOT NULL, name TEXT NOT NULL, definition TEXT NOT NULL, spend TEXT NOT NULL);
-- In a state folder, the jobs that have a file of their own.
CREATE TABLE jobs_apart (job INTEGER PRIMARY KEY);
)sql"};

// Sums and weights do not compress. Each batch leaves a dead sum, whose space is to be used again soon.
constexpr const char* kPostgresTuning = R"sql(
ALTER TABLE blobs ALTER bytes SET STORAGE EXTERNAL,
  SET (toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_cost_delay = 0,
       toast.vacuum_truncate = false);
)sql";

constexpr Table kTables[] = {{"jobs", "job"},
                             {"deleted_jobs", "job"},
                             {"summaries", "job"},
                             {"blobs", "job, kind, number, part"},
                             {"versions", "job, version"},
                             {"rounds", "job, version"},
                             {"scores", "job, version, by_devices"},
                             {"tasks", "job, id"},
                             {"seeds", "job, task"},
                             {"devices", "job, id"},
                             {"counts", "job, cohort, event"},
                             {"events", "job, number"},
                             {"orders", "job, idempotency_key"},
                             {"notes", "job, name"}};

}  // namespace

std::span<const Table> server_tables() { return kTables; }

Schema server_schema() {
  return {.steps = kSteps,
          .application_id = 0x52504F4C,  // "RPOL"
          .owner = "server",
          .remedy =
              "Put the files back as they were, or restore a backup into a new folder with `redpoll state "
              "copy`. To start afresh, use a new folder",
          .postgres_tuning = kPostgresTuning,
          .large_tables = "blobs, bases, tasks, devices, seeds, rounds, scores"};
}

}  // namespace redpoll
