// A world for a runner: a server of either protocol, storage and a clock, all in memory. It can kill the
// device at any of the moments at which the device touches it.
#pragma once

#include <map>

#include "device/data/samples.h"
#include "device/formats/crc32.h"
#include "device/formats/safetensors.h"
#include "device/protocol/flare_client.h"
#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/runner/runner.h"
#include "device/task/task.h"

namespace redpoll::sdk {

struct Killed {};

inline Bytes bytes_from(std::string_view content) {
  return {bytes_of(content).begin(), bytes_of(content).end()};
}
inline Response reply(std::string_view body, int status = 200) { return {status, {}, bytes_from(body)}; }
inline Response refusal(int status, const char* reason) {
  return reply(protocol::encode(protocol::Refusal{reason, "as the fake says"}), status);
}
inline Response no_reply() { return {.failure = Error{ErrorKind::kIo, "the network is down"}}; }

inline std::string header_of(const Request& request, std::string_view name) {
  for (const auto& [key, value] : request.headers) {
    if (key == name) return value;
  }
  return "";
}

/// A synchronous job of one device.
class World final : public Transport, public Storage, public Clock {
 public:
  explicit World(Model served = builtin("xor"))
      : model(std::move(served)),
        layout(must(find_update_layout(model))),
        program(protocol::encode_program(model, layout)),
        weights(write_safetensors(weights_of(model, layout))) {
    options.job = "job";
    options.token = "token";
    options.data_source = source_of(sdk::dataset_of(points(10)), nullptr);
  }

  Runner runner() {
    const std::shared_ptr<World> self(this, [](World*) {});
    const auto note = [this](Severity, std::string_view line) {
      log = (log.size() < 9999 ? log : "") + text(line, "\n");
    };
    return must(Runner::create(options, {self, self, [this] { return is_idle; }, note}));
  }
  Outcome run() { return runner().run(*this); }

  Response send(const Request& request, const AbortSignal& /*abort*/) override {
    touch();
    ++requests;
    std::optional<Response> response = before ? before(request) : std::nullopt;
    if (!response) response = options.protocol == Protocol::kFlare ? as_flare(request) : as_ours(request);
    if (after) after(request, *response);
    touch();
    return std::move(*response);
  }

  Result<std::optional<Bytes>> read(const std::string& key) override {
    return stored.contains(key) ? std::optional(stored[key]) : std::nullopt;
  }
  Status write(const std::string& key, ByteView content) override {
    touch();
    if (is_disk_full) return Error{ErrorKind::kIo, "the disk is full"};
    if (!keeps_records) return {};
    stored[key].assign(content.begin(), content.begin() + std::ssize(content) / 2);
    touch();
    stored[key].assign(content.begin(), content.end());
    touch();
    return {};
  }
  Status remove(const std::string& key) override {
    touch();
    stored.erase(key);
    touch();
    return {};
  }

  Milliseconds now() override { return time; }
  void sleep(Milliseconds span, const AbortSignal& /*abort*/) override {
    time += span;
    if (on_sleep) on_sleep(span);
  }

  void touch() {
    if (++touches == kill_at) throw Killed();
  }

  Model model;
  UpdateLayout layout;
  Bytes program;
  Bytes weights;
  LocalTraining local{.epochs = 2, .batching = {.batch_size = 4}};
  Tree config = Tree::Table();
  std::string job_id = "id";
  std::string task_name = "train";
  int64_t rounds = 2;
  RunnerOptions options;

  std::function<std::optional<Response>(const Request&)> before;  // answers in the server's place
  std::function<void(const Request&, Response&)> after;
  std::function<void(Milliseconds)> on_sleep;
  int64_t kill_at = -1;
  bool is_idle = true;
  bool is_disk_full = false;
  bool keeps_records = true;  // and the server its updates

  int64_t version = 0;
  std::map<std::string, std::string> credentials;  // by device
  std::multimap<int64_t, std::string> results;     // every one that came, by version
  std::vector<protocol::TaskDecline> declinations;
  std::map<std::string, Bytes> stored;
  int64_t touches = 0;
  int64_t requests = 0;
  int64_t bytes_served = 0;
  Milliseconds time{1'000'000};
  std::string log;

 private:
  Response as_ours(const Request& request) {
    const std::string& path = request.path;
    const std::string bearer = header_of(request, "Authorization");
    if (path.ends_with("/enrol")) {
      if (bearer != "Bearer token") return refusal(401, "unauthorized");
      const auto [device, credential] = must(protocol::decode<protocol::Enrolment>(as_text(request.body)));
      if (credentials.emplace(device, credential).first->second != credential)
        return refusal(409, "device_taken");
      return reply(protocol::encode(protocol::Membership{"id", "job", device, credential}));
    }
    if (std::ranges::none_of(credentials,
                             [&](const auto& known) { return "Bearer " + known.second == bearer; }))
      return refusal(401, "unauthorized");
    if (path.ends_with("/check-in")) return reply(protocol::encode(offer()));
    if (request.method != "POST" && path.find("/parts/") != std::string::npos)
      return refusal(404, "no_such_route");
    if (request.method == "GET") return serve(path.ends_with("/program") ? program : weights, request);
    if (path.ends_with("/decline")) {
      declinations.push_back(must(protocol::decode<protocol::TaskDecline>(as_text(request.body))));
      if (declinations.back().reason != "interrupted") ++version;
      return reply(protocol::encode(protocol::Receipt{"declined"}));
    }
    const int64_t task = std::stoll(path.substr(path.find("/tasks/") + 7));
    return reply(protocol::encode(protocol::Receipt{"accepted", !take(task, request)}));
  }

  protocol::TaskReply offer() const {
    if (version >= rounds) return protocol::JobDone{"finished"};
    return protocol::TaskOffer{
        version,
        task_name,
        job_id,
        version,
        7,
        std::chrono::minutes(10),
        {"/v1/jobs/id/program", std::ssize(program), crc32_of(program)},
        {text("/v1/jobs/id/weights/", version), std::ssize(weights), crc32_of(weights)},
        local,
        config};
  }

  Response serve(const Bytes& file, const Request& request) {
    const std::string range = header_of(request, "Range");
    const int64_t first = range.empty() ? 0 : std::stoll(range.substr(6));
    const int64_t last = range.empty() ? std::ssize(file) - 1 : std::stoll(range.substr(range.find('-') + 1));
    bytes_served += last + 1 - first;
    return {range.empty() ? 200 : 206,
            {{"Content-Range", text("bytes ", first, "-", last, "/", file.size())}},
            Bytes(file.begin() + first, file.begin() + last + 1)};
  }

  // As FLARE's own: it takes whatever comes, and serves a version to any cookie but that version's. The round
  // closes only when the device is next seen to have left it.
  Response as_flare(const Request& request) {
    credentials[header_of(request, "X-Flare-Device-ID")];
    if (request.path == "/job") return reply(R"({"status":"OK","job_id":"id","job_data":{}})");
    const Tree body = must(parse_json(as_text(request.body)));
    const int64_t seen =
        body.find("cookie") != nullptr ? *body.find("cookie")->find_as<int64_t>("model_version") : -1;
    if (request.path.starts_with("/result")) {
      results.emplace(seen, as_text(request.body));
      return reply(R"({"status":"OK","task_id":"x"})");
    }
    version = std::max(version, seen + 1);
    if (version >= rounds) return reply(R"({"status":"NO_JOB"})");
    Bytes task =
        bytes_from(text(R"({"status":"OK","task_id":"x","task_name":"train","cookie":{"model_version":)",
                        version, R"(},"task_data":{"kind":"WEIGHTS","data":{)"));
    for (const auto& [name, tensor] : state_dict(model)) {
      append_bytes(task, text(as_text(task).ends_with('{') ? "" : ",", to_json(name), ":"));
      protocol::append_nested_numbers(task, tensor.as<float>(), tensor.shape());
    }
    return reply(text(as_text(task), "}}}"));
  }

  bool take(int64_t task, const Request& request) {
    if (keeps_records) results.emplace(task, as_text(request.body));
    return task == version && ++version > 0;
  }
};

template <class Base>
using Call = std::function<Status(Base&, Context&)>;

struct FilterOf final : Filter {
  explicit FilterOf(Call<Dxo> function) : call(std::move(function)) {}
  Status filter(Dxo& dxo, Context& context, const AbortSignal& /*abort*/) override {
    return call(dxo, context);
  }
  Call<Dxo> call;
};

struct HandlerOf final : EventHandler {
  explicit HandlerOf(Call<const Event> function) : call(std::move(function)) {}
  Status handle_event(const Event& event, Context& context, const AbortSignal& /*abort*/) override {
    return call(event, context);
  }
  Call<const Event> call;
};

struct TransformOf final : Transform {
  explicit TransformOf(Call<Batch> function) : call(std::move(function)) {}
  Status transform(Batch& batch, Context& context, const AbortSignal& /*abort*/) override {
    return call(batch, context);
  }
  Call<Batch> call;
};

/// Hides a data set's random access, and notes its calls.
struct Streamed final : Dataset {
  explicit Streamed(std::shared_ptr<const redpoll::Dataset> examples)
      : inner(sdk::dataset_of(std::move(examples))) {}
  Result<int64_t> size() override { return inner->size(); }
  Status get_next_batch(int64_t count, Batch& batch) override {
    calls += text(count, " ");
    return inner->get_next_batch(count, batch);
  }
  Status reset() override {
    calls += "reset ";
    return inner->reset();
  }
  std::shared_ptr<Dataset> inner;
  std::string calls;
};

inline Tree json(std::string_view source) { return must(parse_json(source)); }

}  // namespace redpoll::sdk
