#include "device/runner/protection.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "protocol/json_messages.h"
#include "protocol/payloads.h"
#include "update/clipping.h"
#include "update/masking.h"
#include "update/upload.h"

namespace redpoll::sdk {
namespace {

constexpr int64_t kLeastThreshold = 2;

Update as_update(Dxo& result, const UpdateLayout& layout) {
  Update update{std::vector<float>(layout.differences), std::vector<float>(layout.values),
                std::vector<int64_t>(layout.counters), examples_in(result)};
  const Tree* loss = result.meta.find("loss");
  update.has_loss = loss != nullptr && loss->number();
  update.loss = update.has_loss ? *loss->number() : 0;
  for (const UpdatePart& part : layout.parts) {
    const Tensor* tensor =
        find_tensor(part.kind == PartKind::kDifference ? result.weights : result.buffers, part.name);
    if (tensor == nullptr || static_cast<size_t>(tensor->size()) != part.size) return {};
    const bool counts = part.kind == PartKind::kCounter;
    std::vector<float>& floats = part.kind == PartKind::kValue ? update.values : update.differences;
    void* place =
        counts ? static_cast<void*>(update.counters.data() + part.offset) : floats.data() + part.offset;
    convert_elements(tensor->bytes().data(), tensor->dtype(), place, counts ? DType::kInt64 : DType::kFloat32,
                     part.size);
  }
  result.weights.clear();
  return update;
}

}  // namespace

Status check_demands(const RunnerOptions& options) {
  if (!(options.max_clip_norm >= 0))
    return invalid("the largest clip norm cannot be ", options.max_clip_norm);
  if (options.unmasker_key.empty())
    return options.min_threshold == 0 ? Status() : invalid("a least threshold needs the unmasker's key");
  if (options.protocol == Protocol::kFlare)
    return invalid("FLARE's protocol has no masking, which the unmasker's key demands");
  RP_TRY(key_from_hex(options.unmasker_key).within("the unmasker's key"));
  return {};
}

Result<UploadTerms> terms_for(const Assignment& task, const RunnerOptions& options,
                              const UpdateLayout& layout) {
  UploadTerms terms;
  const Tree* given = task.program && task.name != "evaluate" ? task.config.find("upload") : nullptr;
  if (given != nullptr)
    terms = RP_TRY(protocol::decode<UploadTerms>(to_json(*given)).within("the job's terms"));
  RP_TRY(check_terms(terms, layout));
  if (options.unmasker_key.empty()) return terms;
  if (!terms.is_masked())
    return unsupported("the app sends only masked results, and this task's would not be");
  if (RP_TRY(key_from_hex(terms.masking.unmasker_key)) != RP_TRY(key_from_hex(options.unmasker_key)))
    return unsupported("the job's unmasker is not the one whose key the app has");
  const int64_t least = std::max(options.min_threshold, kLeastThreshold);
  if (terms.masking.threshold >= least) return terms;
  return unsupported("the job unmasks sums of ", terms.masking.threshold, " updates, but the app demands ",
                     least);
}

void clip_for_app(Dxo& result, const RunnerOptions& options) {
  if (options.max_clip_norm == 0) return;
  double norm = 0;
  for (const auto& [name, tensor] : result.weights) norm = std::hypot(norm, norm_of(tensor.as<float>()));
  if (norm <= options.max_clip_norm) return;
  const double factor = options.max_clip_norm / norm * (1 - 0x1p-22);
  for (auto& [name, tensor] : result.weights) {
    for (float& number : tensor.as<float>()) number = static_cast<float>(number * factor);
  }
}

Result<Bytes> protected_update(Dxo& result, const UploadTerms& terms, const LoadedModel& loaded,
                               Context& context, const RunnerOptions& options, const Host& host) {
  Update update = as_update(result, loaded.layout);
  if (update.examples == 0) return invalid("a filter changed which tensors the result has");
  // What top-k has held back is added first, and so must be within the app's norm too.
  UploadTerms own = terms;
  if (options.max_clip_norm > 0 && terms.compression == Compression::kTopK)
    own.clip_norm =
        terms.clip_norm > 0 ? std::min(terms.clip_norm, options.max_clip_norm) : options.max_clip_norm;
  const RandomKey key =
      RandomKey(context.seed).with(context.device).with(static_cast<uint64_t>(context.version));
  PreparedUpdate prepared = prepare_update(update, own, loaded.layout, key, context.private_tensors);
  if (prepared.fault) return invalid("training diverged: ", prepared.fault->detail);
  if (terms.is_masked()) {
    Key seed;
    RP_TRY(host.entropy(std::as_writable_bytes(std::span(seed))));
    int64_t task = 0;
    std::from_chars(context.task_id.data(), context.task_id.data() + context.task_id.size(), task);
    prepared.packed = RP_TRY(mask_and_pack(update.ring, terms.masking, task, seed));
  }
  return protocol::encode_update(update, *loaded.model, loaded.layout, prepared.packed);
}

}  // namespace redpoll::sdk
