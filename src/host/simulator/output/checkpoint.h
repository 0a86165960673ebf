// A simulation between two rounds, as one file beside the `StateFile` that it names. It is
// safetensors, and then a CRC-32 of that:
//   about                   JSON: the format's version, the `RunIdentity`, the coordinator's state, history,
//                           and the secret of a private run that has rounds left
//   tasks, prospects        a row of integers for each `TaskRow`, and for each `PendingTask`
//   names                   the tasks' devices and classes
//   weights/VERSION/N       the current version, and those that devices still train on
//   moments                 of the server's optimiser
//   noise                   a BLT's buffers, which are kept only as long as the secret
//   owners, places          the devices that have `OwnTensors`, and a `StateFile::Place` for each
// Format 2 has no state file: in place of `places` it has `own`, the bytes of those tensors. Format 1 has
// own/DEVICE/N for that, two fields fewer for each task, and no secret.
#pragma once

#include "base/bytes.h"
#include "host/simulator/output/history.h"
#include "host/simulator/rounds/rounds.h"

namespace redpoll {

/// The job, model and data of a run. It can be resumed only with the same.
struct RunIdentity {
  Job job;
  std::string model_sha256;  // of the first weights
  int64_t data_checksum = 0;
  int64_t partition_checksum = 0;
  std::string instruction_set;
  bool has_app = false;
  Tree::Table contents;  // only for the report; see run_contents.h
};

/// `job` is as the user gave it. Large data is sampled, unless the run is private.
Result<RunIdentity> identity_of(const Job& job, const Setup& setup);

struct Checkpoint {
  Timeline::Content timeline;
  OwnTensors::Index own;  // for `OwnTensors::restore`
  History history;
  std::string instruction_set;
  std::optional<Key> secret;  // see secrets.h
  int64_t format = 0;         // of the file
};

Bytes encode_checkpoint(const RunIdentity& identity, const Timeline::Content& timeline,
                        const OwnTensors::Index& own, const History& history,
                        const std::optional<Key>& secret);

/// The `Job::format` that the run began with, and must be set up with again.
Result<int64_t> job_format_of_checkpoint(ByteView file);
/// `RunIdentity::contents`; null if an earlier release wrote the file.
Result<Tree> contents_in_checkpoint(ByteView file);

/// Refuses a damaged file, and one of another job, model or data. The job's `rounds` and target may differ.
/// Devices' tensors that an earlier format has in the file itself go into `own`.
Result<Checkpoint> decode_checkpoint(ByteView file, const RunIdentity& identity, const Setup& setup,
                                     OwnTensors& own);

}  // namespace redpoll
