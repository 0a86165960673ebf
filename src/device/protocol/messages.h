// What a device and a server say to each other under /v1. docs/openapi.yaml has the routes.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "base/tree.h"
#include "device/algorithms/local_training.h"
#include "device/formats/redpoll/base_file.h"

namespace redpoll::protocol {

constexpr size_t kMaxDeviceId = 128;  // bytes
constexpr size_t kMaxInfoEntries = 32;
constexpr size_t kMaxInfoText = 256;  // bytes of a key or a value

/// Such as `platform` and `app_version`.
using DeviceInfo = std::map<std::string, std::string>;

/// Refuses an id that is empty, too long, not UTF-8, or has a control character.
Status check_device_id(std::string_view device);

struct Enrolment {
  std::string device;
  /// A device that picks its own, and stores it first, can repeat an enrolment whose reply was lost. If
  /// empty, the server picks one.
  std::string credential;
};

struct Membership {
  std::string job_id;
  std::string job_name;
  std::string device;
  std::string credential;
};

/// The version whose weights a device has kept.
struct HeldWeights {
  std::string job_id;
  int64_t version = 0;
};

struct TaskRequest {
  DeviceInfo info;
  bool can_evaluate = false;
  bool is_new_run = false;  // it has had no task since it was started, and may have been mended meanwhile
  bool takes_base = false;  // it can fetch a base apart from the program
  std::optional<HeldWeights> held;
  bool wants_final = false;  // if the job has finished, it is to be offered the last version
};

struct Download {
  std::string path;  // from the server's base URL, such as "/v1/jobs/ID/weights/3"
  int64_t bytes = 0;
  uint32_t crc32 = 0;
};

/// Where to get the base of a detached program.
struct BaseDownload {
  BaseId id;
  std::string path;  // on the server
  std::string url;   // of a copy to try first, without a credential; may be empty
};

/// Refuses all but an http or https URL of plain characters, with a path and without a user or a fragment.
Status check_base_url(std::string_view url);

/// How the rows of a model's tables travel.
struct SparseOffer {
  bool uploads = false;             // the update may list its changed rows
  bool downloads = false;           // it pays to keep the weights for the next task
  std::optional<Download> changes;  // from the held weights to the task's
};

struct TaskOffer {
  int64_t id = 0;
  std::string name;  // "train" or "evaluate"
  std::string job_id;
  int64_t version = 0;
  uint64_t seed = 0;
  std::chrono::milliseconds time_left{};
  Download program;     // the same for the whole job
  Download weights;     // safetensors
  LocalTraining local;  // with this version's learning rate
  Tree config;          // the components to build, as FLARE's devices get them
  std::optional<BaseDownload> base;
  std::optional<SparseOffer> sparse;
  std::string signatures;  // the job's; see signatures.h
};

struct Wait {
  std::string reason;  // round_full, took_part, too_soon, paused or ineligible
  std::string message;
  std::chrono::milliseconds retry_after{};
};

/// A version to predict with. It needs no task.
struct ModelOffer {
  std::string job_id;
  int64_t version = 0;
  Download program;
  Download weights;  // never packed
  std::optional<BaseDownload> base;
  Tree config;             // may have `privacy`, `private_from` and `columns`
  std::string signatures;  // of this version; see signatures.h
};

/// The job has no more for this device.
struct JobDone {
  std::string reason;  // finished, cancelled, gave_up or used
  std::optional<ModelOffer> final_model;
};

/// What a job has published for a device.
struct Published {
  std::string job_id;
  std::string tag;                  // changes with the rest; empty if nothing is published for the device
  bool is_candidate = false;        // only a share of devices get it, and it may be withdrawn
  std::optional<ModelOffer> model;  // left out if the device said that it has this tag
};

using TaskReply = std::variant<TaskOffer, Wait, JobDone>;

struct TaskDecline {
  /// no_data, memory, disk, unsupported, diverged, refused or failed; or interrupted, after which the device
  /// may have another task in the same round.
  std::string reason;
  std::string message;
};

/// What became of a task, in answer to its update, score or declination.
struct Receipt {
  std::string outcome;    // a task state such as accepted or expired; or superseded, if it is forgotten
  bool repeated = false;  // the task had ended before, so this message changed nothing
};

/// The body of each reply whose status is 400 or more.
struct Refusal {
  std::string reason;  // for programs, such as "unknown_task"
  std::string message;
};

}  // namespace redpoll::protocol
