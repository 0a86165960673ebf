// All that differs between the two protocols. The loop, the back-off and the storage are the machine's.
#pragma once

#include "device/components/pipeline.h"
#include "device/protocol/messages.h"
#include "device/runner/runner.h"
#include "device/runner/state/identity.h"
#include "device/update/terms.h"
#include "device/update/update.h"

namespace redpoll::sdk {

/// Of a reply that carries no model.
constexpr uint64_t kMaxReplyBytes = 1 << 20;

/// Reasons to decline a version after which the next may well succeed.
constexpr const char* kDiverged = "diverged";
constexpr const char* kOutOfRange = "out_of_range";
constexpr const char* kRefusedBefore = "refused";

/// A task, as the server offered it.
struct Assignment {
  std::string id;
  std::string name;
  std::string job_id;
  int64_t version = 0;
  uint64_t seed = 0;
  std::optional<Milliseconds> time_left;
  std::optional<LocalTraining> local;
  Tree config;

  /// Ours: the files to fetch. The weights then become the payload.
  std::optional<protocol::Download> program;
  protocol::Download weights;
  /// FLARE's: the whole reply is the payload.
  Bytes payload;
  Tree cookie;
  bool is_repeatable = true;  // the server counts its result once, however often it comes

  UploadTerms terms;          // from `config`, once the device has agreed to them
  bool has_met_data = false;  // the app's data or components have been called
};

/// The answer to a task.
struct Letter {
  std::string method;
  std::string path;
  std::string content_type;
  Bytes body;
};

/// What a reply means.
struct Verdict {
  enum Kind : uint8_t {
    kJoined,
    kTask,
    kWait,      // `reason`, `message` and `wait`
    kFinished,  // `reason`
    kReceipt,   // `reason` is what became of the task
    kRefused,   // the result is wrong
    kGone,      // the task or its files are no more
    kNoJob,
    kUnauthorized,
    kIdTaken,
    kAway,     // it may pass
    kForeign,  // not the protocol
    kFatal,
  };

  Kind kind = kForeign;
  std::string message;
  std::string reason;
  Milliseconds wait{};
};

/// A model whose programs can run, and the tensors of it that training changes.
struct LoadedModel {
  std::shared_ptr<const Model> model;
  UpdateLayout layout;
  std::vector<std::string> state_dict_names;  // as FLARE's `weights` payload had them
};

Result<LoadedModel> load_for_training(Model model);

class Dialect {
 public:
  virtual ~Dialect() = default;

  /// Whether a device must join before it asks for a task, though it has joined this job before.
  virtual bool always_joins() const = 0;
  /// That say who asks, for all requests but `join`.
  virtual Headers credentials() const = 0;

  /// The reading functions get whole replies, whose status does not mean that the server is away.
  virtual Request join(Bytes& body) const = 0;
  virtual Verdict read_join(const Response& response) = 0;
  /// `last` has the job id and cookie of the last task that was answered.
  virtual Letter ask(const Tree& last) const = 0;
  virtual uint64_t max_task_bytes() const = 0;
  virtual Verdict read_task(Response& response, Assignment& task) const = 0;
  virtual Verdict read_receipt(const Response& response) const = 0;

  /// The task's DXO, from its payload. `loaded` has the program, if that is a file of its own.
  virtual Result<Dxo> open(Assignment& task, LoadedModel& loaded) const = 0;
  /// `result` is metrics, or else finite float32 differences and buffers in the order of `given`'s.
  virtual Result<Letter> seal(const Assignment& task, const LoadedModel& loaded, const Dxo& given,
                              const Dxo& result) const = 0;
  /// For the body of an update, as `protocol::encode_update` gives it. Only our protocol takes one.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps the bytes
  virtual Letter carry(const Assignment& /*task*/, Bytes /*update*/) const { return {}; }
  /// Nothing if the server need not hear of it.
  virtual std::optional<Letter> decline(const Assignment& task, const protocol::Declination& why) const = 0;
};

/// The arguments must outlive it.
std::unique_ptr<Dialect> our_dialect(const RunnerOptions& options, const Identity& identity);
std::unique_ptr<Dialect> flare_dialect(const RunnerOptions& options, const Identity& identity);

Letter json_letter(const char* method, std::string path, std::string_view json);
Verdict foreign(const Response& response, const Error& detail);

}  // namespace redpoll::sdk
