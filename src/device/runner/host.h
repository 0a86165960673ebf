// What the runner needs from the platform. It calls all of this on the thread that calls it, one call at a
// time, and nothing here may throw.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "device/components/abort_signal.h"

namespace redpoll::sdk {

/// A browser has none, and its library leaves out the code for them.
#if defined(__EMSCRIPTEN__)
constexpr bool kHasFiles = false;
#else
constexpr bool kHasFiles = true;
#endif

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method;
  std::string path;  // and query, already encoded; it starts with "/" and follows the server's URL
  Headers headers;
  ByteView body;                 // the runner owns it
  uint64_t max_reply_bytes = 0;  // the host may stop reading past this, and report a failure
  /// If not 0, the request gives a task back: make it even after an abort, but give up after this long.
  Milliseconds timeout{};
  /// If not empty, the request goes here in place of the server's URL, such as "https://cdn.example.org". It
  /// fetches a base, and has no credential: add none. Refuse it as `check_server_url` does, with a failure.
  std::string origin;
};

struct Response {
  int status = 0;   // 0 if not even the head of a reply came
  Headers headers;  // names in any case; only Retry-After and Content-Range are read
  Bytes body;       // as much as came
  /// Why the reply is missing or cut short. Without a status, any kind but `kIo` and `kCancelled` ends the
  /// run: it is for what cannot pass, such as a bad certificate.
  std::optional<Error> failure;
  /// The server cannot have seen the request, since no connection was made. False if in doubt.
  bool is_unsent = false;
};

/// For the blocking forms only. It should follow no redirect, give up on a silent server, and return soon
/// after `abort` is triggered.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual Response send(const Request& request, const AbortSignal& abort) = 0;
};

/// Keeps a few records across restarts; they hold the device's credential. Keys are short, and made of
/// lower-case letters, digits and "-". One storage serves one runner that trains at a time, and beside it any
/// that only fetch.
class Storage {
 public:
  virtual ~Storage() = default;

  /// Nothing if there is no such record.
  virtual Result<std::optional<Bytes>> read(const std::string& key) = 0;
  /// Once this returns, the record should outlast a kill. The runner notices one that is torn.
  virtual Status write(const std::string& key, ByteView content) = 0;
  /// It is no error if there is none.
  virtual Status remove(const std::string& key) = 0;
  /// Where bases are kept as files, which can be mapped. If empty, they are kept as records.
  virtual std::string base_folder() const { return ""; }
  /// Waits for a lock among the runners that share it, which is held while the result lives. It guards the
  /// records of the identity, of the spend and of published models.
  virtual std::shared_ptr<void> lock() { return nullptr; }
};

class Clock {
 public:
  virtual ~Clock() = default;

  /// Since the Unix epoch. It may jump.
  virtual Milliseconds now() = 0;
  /// For the blocking forms only. It may return early, and should soon after `abort` is triggered.
  virtual void sleep(Milliseconds span, const AbortSignal& abort) = 0;
};

enum class Severity : uint8_t { kDebug, kInfo, kWarning, kError };

/// Every member may be left empty.
struct Host {
  /// Without it, each run is a new device, which declines private and masked jobs.
  std::shared_ptr<Storage> storage;
  std::shared_ptr<Clock> clock;  // by default `system_clock()`
  /// Such as charging, idle and unmetered. Asked before each request and each training step. While it is
  /// false the runner waits, and a task that was being trained is given back.
  std::function<bool()> may_train;
  std::function<void(Severity, std::string_view message)> log;  // one line, with no secret in it
  std::function<Status(std::span<std::byte>)> entropy;          // fit for secrets; by default the system's
  /// For a host that gives each job a storage of its own: that of the job with this name, or null. A job
  /// inherits private layers from there.
  std::function<std::shared_ptr<Storage>(const std::string& job)> storage_of_job;
  /// For such a host too: the storage that all of the device's jobs share, for its count of what it has
  /// spent.
  std::shared_ptr<Storage> shared_storage;
  /// The id of a new device that is given none; if empty, it draws one.
  std::string default_device;
};

/// The ready-made pieces, for POSIX systems.
std::shared_ptr<Clock> system_clock();
Status system_entropy(std::span<std::byte> out);
/// A file for each record, in a folder that it closes to all but its owner. It locks the folder while it
/// lives, and refuses one that is locked, unless it is for a runner that `only_fetches`.
Result<std::shared_ptr<Storage>> folder_storage(const std::string& folder, bool only_fetches = false);

/// Gives the host the folder in the user's state home that is for this server, job and device id. `device`
/// may be empty. If such a device cannot have the folder, as when another is using it, it logs a warning and
/// keeps no state. All such devices of a user share one id, so another spelling of the server or the job
/// cannot make a second device. They share their bases too. The jobs of one id share its count of what it has
/// spent.
Status use_default_storage(Host& host, std::string server, const std::string& job, const std::string& device,
                           bool only_fetches = false);

}  // namespace redpoll::sdk
