#include "services/server/api/flare/encoder.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/base64.h"
#include "services/common/log.h"
#include "services/server/core/flare_model.h"

namespace redpoll {
namespace flare {
namespace {

// The versions that an asynchronous job keeps encoded. An old one serves a device that asks for its task
// again.
constexpr size_t kKeptPayloads = 3;

std::string base64_string(ByteView bytes) {
  std::string json = "\"";
  json.reserve(bytes.size() / 3 * 4 + 6);
  append_base64(json, bytes);
  json += '"';
  return json;
}

template <class T>
void append_number(std::string& json, T number) {
  if constexpr (std::is_same_v<T, bool>) {
    json += number ? "true" : "false";
  } else if (std::isinf(static_cast<double>(number))) {
    json += number < 0 ? "-1e999" : "1e999";  // valid JSON that reads as infinity, which attention masks hold
  } else {
    std::array<char, 32> digits{};
    const std::string_view written(digits.begin(), std::to_chars(digits.begin(), digits.end(), number).ptr);
    json += written;
    // PyTorch would make a tensor of integers from lists without a point.
    if (std::is_floating_point_v<T> && written.find_first_of(".e") == std::string_view::npos) json += ".0";
  }
}

template <class T>
void append_nested(std::string& json, ShapeView shape, const T*& next) {
  if (shape.empty()) return append_number(json, *next++);
  json += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) json += ',';
    append_nested(json, shape.subspan(1), next);
  }
  json += ']';
}

template <class T>
void append_as(std::string& json, const Tensor& tensor) {
  const Tensor converted(tensor.view(), dtype_of<T>());
  const T* next = converted.as<T>().data();
  append_nested(json, tensor.shape(), next);
}

std::string nested_lists(const NamedTensors& tensors) {
  std::string json = "{";
  for (const auto& [name, tensor] : tensors) {
    json += text(json.size() > 1 ? "," : "", to_json(name), ":");
    switch (tensor.dtype()) {
      case DType::kBool: append_as<bool>(json, tensor); break;
      case DType::kFloat64: append_as<double>(json, tensor); break;
      default:
        is_floating(tensor.dtype()) ? append_as<float>(json, tensor) : append_as<int64_t>(json, tensor);
    }
  }
  json += '}';
  json.shrink_to_fit();
  return json;
}

}  // namespace

// Encodes a job's versions, and reuses one .pte file for them. Only `WorkQueue::kEncoding` uses it.
class ModelEncoder {
 public:
  explicit ModelEncoder(std::shared_ptr<const JobAssets> assets) : assets_(std::move(assets)) {}

  Result<SharedBytes> encode(ByteView weights) {
    const JobPackage& package = assets_->package;
    const NamedTensors tensors = state_dict(RP_TRY(model_with_weights(*assets_, weights)));
    if (sends_weights(package.definition.job)) return http::share(nested_lists(tensors));
    if (pte_.bytes.empty()) pte_ = RP_TRY(write_device_pte(package));
    RP_TRY(put_weights(pte_, *package.model, tensors));
    return http::share(base64_string(pte_.bytes));
  }

 private:
  std::shared_ptr<const JobAssets> assets_;
  PteFile pte_;
};

const Result<SharedBytes>& Payload::json() {
  if (ready_) return json_;
  json_ = encoder_->encode(*weights_);
  weights_.reset();
  log_event(json_.ok() ? LogLevel::kDebug : LogLevel::kError, "flare_encoded",
            {{"version", version_}, {"error", json_.ok() ? Tree() : json_.error().message}});
  ready_ = true;
  return json_;
}

Result<std::shared_ptr<Payload>> payload_of(ServedJob& job, int64_t version) {
  State& state = job.flare_state();
  if (const auto found = state.payloads.find(version); found != state.payloads.end()) return found->second;
  if (!state.encoder) state.encoder = std::make_shared<ModelEncoder>(RP_TRY(job.assets()));
  const WeightsFile weights = RP_TRY(job.weights_file(version));
  const size_t kept = job.job().federation.is_async() ? kKeptPayloads : 1;
  if (state.payloads.size() >= kept) state.payloads.erase(state.payloads.begin());
  return state.payloads[version] = std::make_shared<Payload>(state.encoder, version, weights.bytes);
}

}  // namespace flare

JobLoop::Observer flare_encoder() {
  return [](JobLoop& loop, Jobs& jobs, Time /*now*/) {
    for (const std::unique_ptr<ServedJob>& job : jobs.all()) {
      if (!job->job().serving.flare || jobs.storage_trouble()) continue;
      const JobState state = job->state();
      if (is_over(state.phase) || std::exchange(job->flare_state().started, state.version) == state.version)
        continue;
      const Result<std::shared_ptr<flare::Payload>> payload = flare::payload_of(*job, state.version);
      if (!payload.ok()) continue;  // a /task will try again, and say why it cannot
      // A version that is replaced while it waits in the queue is not encoded.
      loop.in_background(WorkQueue::kEncoding, [wanted = std::weak_ptr(*payload)] {
        if (const std::shared_ptr<flare::Payload> held = wanted.lock()) held->json();
      });
    }
  };
}

}  // namespace redpoll
