// A reply that a device reads: as the answer to each of its requests in turn, in both protocols.
#include "device/formats/crc32.h"
#include "device/formats/safetensors.h"
#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/runner/runner.h"
#include "engine/model/builtin.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace reply_target {

constexpr int kMaxActions = 16;
constexpr int kMaxPolls = 40;  // of the host's conditions, which ends a task of many epochs
constexpr std::string_view kMembership =
    R"({"status":"OK","job_id":"1","job_name":"job","device":"d","credential":"c"})";

struct Served {
  std::shared_ptr<const Model> model = std::make_shared<const Model>(builtin_model("xor", 0).value());
  UpdateLayout layout = update_layout(*model, {});
  Bytes program = protocol::encode_program(*model, layout);
  Bytes weights = write_safetensors(weights_of(*model, layout));
};

class HastyClock final : public sdk::Clock {
  sdk::Milliseconds now() override { return time_; }
  void sleep(sdk::Milliseconds span, const sdk::AbortSignal& /*abort*/) override { time_ += span; }

  sdk::Milliseconds time_{};
};

Bytes copy_of(std::string_view letters) { return {bytes_of(letters).begin(), bytes_of(letters).end()}; }

// A fuzzer cannot guess a checksum, so in an offer 0 stands for the right one.
void give_checksums(auto& offer, const Served& served) {
  for (const auto& [file, bytes] :
       {std::pair{&offer.program, &served.program}, {&offer.weights, &served.weights}}) {
    if (file->crc32 == 0) *file = {file->path, std::ssize(*bytes), crc32_of(*bytes)};
  }
}

Bytes with_checksums(ByteView input, const Served& served) {
  Result<protocol::TaskReply> reply = protocol::decode<protocol::TaskReply>(as_text(input));
  auto* offer = reply.ok() ? std::get_if<protocol::TaskOffer>(&*reply) : nullptr;
  if (offer == nullptr) return copy_of(as_text(input));
  give_checksums(*offer, served);
  return copy_of(protocol::encode(*reply));
}

// Whether the device got as far as a result.
bool converse(const Bytes& reply, const Served& served, sdk::Protocol protocol, int status) {
  Examples examples{"zeros", {{Tensor(DType::kFloat32, {3, 2})}}, {{Tensor(DType::kInt64, {3})}}};
  const std::shared_ptr<sdk::Dataset> data = sdk::dataset_of(dataset_in_memory(std::move(examples)).value());
  const std::shared_ptr<sdk::Clock> clock = std::make_shared<HastyClock>();
  int polls = 0;
  sdk::Runner runner = sdk::Runner::create({.job = "job",
                                            .protocol = protocol,
                                            .memory_ceiling = 1 << 26,
                                            .data_source = sdk::source_of(data, data),
                                            .model = served.model},
                                           {.clock = clock, .may_train = [&] { return ++polls < kMaxPolls; }})
                           .value();
  bool has_worked = false;
  for (int turn = 0; turn < kMaxActions; ++turn) {
    const sdk::Action action = runner.next();
    if (action.kind == sdk::Action::kWait) clock->sleep(action.wait, runner.abort_signal());
    has_worked |= action.kind == sdk::Action::kWork;
    runner.work();
    if (action.kind != sdk::Action::kRequest) continue;
    const std::string& path = action.request->path;
    if (action.request->method == "GET") {
      runner.deliver({200, {}, path.ends_with("program") ? served.program : served.weights});
    } else if (turn > 0 && (path == "/job" || path.ends_with("/enrol"))) {
      runner.deliver({200, {}, copy_of(kMembership)});
    } else {
      runner.deliver({status, {}, reply});
    }
  }
  return has_worked && runner.outcome().declined == 0;
}

// Whether the device got a published model.
bool fetch(ByteView input, const Served& served) {
  Result<protocol::Published> published = protocol::decode<protocol::Published>(as_text(input));
  if (!published.ok()) return false;
  if (published->model) give_checksums(*published->model, served);
  const Bytes reply = copy_of(protocol::encode(*published));
  const std::shared_ptr<sdk::Clock> clock = std::make_shared<HastyClock>();
  sdk::Runner runner =
      sdk::Runner::create({.job = "job", .memory_ceiling = 1 << 26, .only_fetches = true}, {.clock = clock})
          .value();
  for (int turn = 0; turn < kMaxActions; ++turn) {
    const sdk::Action action = runner.next();
    if (action.kind == sdk::Action::kWait) clock->sleep(action.wait, runner.abort_signal());
    if (action.kind != sdk::Action::kRequest) continue;
    const std::string& path = action.request->path;
    const Bytes& file = path.ends_with("published") ? reply
                        : path.ends_with("program") ? served.program
                                                    : served.weights;
    runner.deliver({200, {}, path.ends_with("/enrol") ? copy_of(kMembership) : file});
  }
  return runner.model().ok();
}

Status read(ByteView input) {
  static const Served kServed;
  if (fetch(input, kServed)) return {};
  const Bytes reply = with_checksums(input, kServed);
  bool has_trained = false;
  for (const sdk::Protocol protocol : {sdk::Protocol::kRedpoll, sdk::Protocol::kFlare}) {
    for (const int status : {200, 409}) has_trained |= converse(reply, kServed, protocol, status);
  }
  return has_trained ? Status() : invalid("it is no task that a device can do");
}

const Registration kTarget({"reply", read, mutate_json});

}  // namespace reply_target
}  // namespace redpoll::fuzz
