// The device's side of a protocol: how requests are written and replies are read. There is one client for
// Redpoll's protocol and one for NVIDIA FLARE's. The loop, retries and storage are shared; see machine.h.
#pragma once

#include "device/components/pipeline.h"
#include "device/protocol/messages.h"
#include "device/protocol/signatures.h"
#include "device/runner/runner.h"
#include "device/runner/state/identity.h"
#include "device/update/terms.h"
#include "device/update/update.h"

namespace redpoll::sdk {

/// The limit for a reply that carries no model.
constexpr uint64_t kMaxReplyBytes = 1 << 20;

/// Reasons to decline a version after which the next may well succeed.
constexpr const char* kDiverged = "diverged";
constexpr const char* kOutOfRange = "out_of_range";
constexpr const char* kRefusedBefore = "refused";

/// Why a fetch of the published model has finished.
constexpr const char* kNewModel = "new";
constexpr const char* kSameModel = "unchanged";
constexpr const char* kNoModel = "none";

/// A task, as the server offered it; or a model alone.
struct Assignment {
  std::string id;
  std::string name;
  std::string job_id;
  int64_t version = 0;
  uint64_t seed = 0;
  std::optional<Milliseconds> time_left;
  std::optional<LocalTraining> local;
  Tree config;

  /// Redpoll's protocol: the files to fetch. The weights then become the payload.
  std::optional<protocol::Download> program;
  protocol::Download weights;
  std::optional<protocol::BaseDownload> base;
  protocol::SparseOffer sparse;
  /// FLARE's protocol: the whole reply is the payload.
  Bytes payload;
  Tree cookie;
  bool is_repeatable = true;  // the server counts its result once, however often it comes

  /// There is nothing to do but fetch the files: they are the job's final version, or its published one. For
  /// the latter, `id` is the tag.
  bool is_model_only = false;
  bool is_candidate = false;

  Bytes offer;                    // the server's reply, in Redpoll's protocol
  protocol::Clearance clearance;  // of that, for an app with `owner_keys`

  UploadTerms terms;              // from `config`, once the device has agreed to them
  bool has_touched_data = false;  // the app's data or components have been called
};

/// A request that owns its body, so that it can be stored and sent again.
struct Outgoing {
  std::string method;
  std::string path;
  std::string content_type;
  Bytes body;
};

/// What a reply means to the runner, in either protocol.
struct Verdict {
  enum Kind : uint8_t {
    kJoined,  // `reason` is the job's id as a path has it, or empty
    kTask,
    kWait,      // `reason`, `message` and `wait`
    kFinished,  // `reason`
    kReceipt,   // `reason` is what became of the task
    kRefused,   // the result is wrong
    kTaskGone,  // the task or its files are no more
    kNoJob,
    kUnauthorized,
    kIdTaken,
    kUnavailable,  // the server is down or busy, which may pass
    kMalformed,    // the reply is not of the protocol, as from a proxy's error page
    kFatal,
    kCannotFetch,  // the task is to be declined, with `reason` and `message`
  };

  Kind kind = kMalformed;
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

class ProtocolClient {
 public:
  /// The arguments must outlive it.
  ProtocolClient(const RunnerOptions& options, const Identity& identity)
      : options_(options), identity_(identity) {}
  virtual ~ProtocolClient() = default;

  /// Whether a device must join before it asks for a task, though it has joined this job before.
  virtual bool always_joins() const = 0;
  /// The headers that identify the device, in its request to join or in the later ones.
  virtual Headers credentials(bool is_joining) const = 0;

  virtual Outgoing join_request() const = 0;
  /// The `read_` functions get only whole replies, whose status does not mean that the server is unavailable.
  virtual Verdict read_join(const Response& response) = 0;
  /// `last` has the job id and cookie of the last task that was answered. For a runner that only fetches,
  /// this asks for the published model, and `last` has the tag of the one that is kept.
  virtual Outgoing task_request(const Tree& last, const std::optional<protocol::HeldWeights>& held) const = 0;
  virtual uint64_t max_task_bytes() const = 0;
  virtual Verdict read_task(Response& response, Assignment& task) = 0;
  virtual Verdict read_receipt(const Response& response) const = 0;

  /// The task's DXO, from its payload. `loaded` has the program, if that is a file of its own.
  virtual Result<Dxo> decode_task(Assignment& task, LoadedModel& loaded) const = 0;
  /// `result` is metrics, or else finite float32 differences and buffers in the order of `given`'s.
  virtual Result<Outgoing> encode_result(const Assignment& task, const LoadedModel& loaded, const Dxo& given,
                                         const Dxo& result) const = 0;
  /// Uploads what `protocol::encode_update` gave. Only Redpoll's protocol takes that.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps the bytes
  virtual Outgoing update_request(const Assignment& /*task*/, Bytes /*update*/) const { return {}; }
  /// The request that declines a task, or nothing if the server need not hear of it.
  virtual std::optional<Outgoing> decline(const Assignment& task, const protocol::TaskDecline& why) const = 0;

 protected:
  const RunnerOptions& options_;
  const Identity& identity_;
};

/// A browser cannot tell whether a request can have arrived, which FLARE's protocol needs to know. So its
/// library leaves that client out.
#if defined(__EMSCRIPTEN__)
constexpr bool kHasFlareClient = false;
#else
constexpr bool kHasFlareClient = true;
#endif

std::unique_ptr<ProtocolClient> make_redpoll_client(const RunnerOptions& options, const Identity& identity);
std::unique_ptr<ProtocolClient> make_flare_client(const RunnerOptions& options, const Identity& identity);

Outgoing json_request(const char* method, std::string path, std::string_view json);
Verdict malformed_reply(const Response& response, const Error& detail);

}  // namespace redpoll::sdk
