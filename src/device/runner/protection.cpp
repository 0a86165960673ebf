#include "device/runner/protection.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "device/algorithms/prepare_update.h"
#include "device/components/pipeline.h"
#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/runner/demands.h"
#include "device/update/masking.h"
#include "device/update/upload.h"

namespace redpoll::sdk {

Result<UploadTerms> terms_for(const Assignment& task, const RunnerOptions& options,
                              const Identity& identity) {
  UploadTerms terms;
  const Tree* given = task.program && task.name != "evaluate" ? task.config.find("upload") : nullptr;
  if (given != nullptr)
    terms = RP_TRY(protocol::decode<UploadTerms>(to_json(*given)).within("the job's terms"));
  RP_TRY(check_meets_demands(task, terms, options));
  const bool is_private = terms.is_private || task.config.find("limits_participation") != nullptr;
  if (identity.is_stored || (!is_private && !terms.is_masked())) return terms;
  return unsupported(
      "a ", is_private ? "private" : "masked",
      " job counts how often each device takes part, and this device would come back as another, since it "
      "keeps no state; give it a state folder of its own");
}

Result<UploadTerms> restrict_result(Dxo& result, const NamedTensors& sent, UploadTerms terms,
                                    const UpdateLayout& layout, const RunnerOptions& options) {
  for (const UpdatePart& part : layout.parts) {
    if (part.kind != PartKind::kCounter || !terms.is_masked() || terms.masks_counters) continue;
    const auto buffer = std::ranges::find(result.buffers, part.name, &NamedTensor::name);
    if (buffer != result.buffers.end())
      buffer->tensor = Tensor(find_tensor(sent, part.name)->view(), DType::kInt64);
  }
  const double limit = options.max_clip_norm;
  if (limit == 0) return terms;
  const double share_of_buffers = RP_TRY(clip_change(result, sent, limit)) / limit;
  // No norm bounds the count of examples, so it leaves only inside a masked sum. A private job divides by a
  // fixed weight, of which a smaller one would waste the rest.
  if (!terms.is_masked()) result.meta["dataset_size"] = terms.is_private ? terms.weight_cap : 1;
  if (algorithm_for({}, terms).before_clipping) {
    // What an algorithm has held back is added later, and must fit in what the buffers have left of the norm.
    const double left = std::max(limit * std::sqrt(std::max(0.0, 1 - share_of_buffers * share_of_buffers)),
                                 std::numeric_limits<double>::min());
    terms.clip_norm = terms.clip_norm > 0 ? std::min(terms.clip_norm, left) : left;
  }
  return terms;
}

Result<Bytes> protected_update(Dxo& result, const NamedTensors& sent, const UploadTerms& terms,
                               const LoadedModel& loaded, Context& context, const RunnerOptions& options,
                               const Host& host) {
  Update update = RP_TRY(update_in(result, loaded.layout));
  result.weights.clear();
  const RandomKey key =
      RandomKey(context.seed).with(context.device).with(static_cast<uint64_t>(context.version));
  const Algorithm algorithm = algorithm_for(context.local.value_or(LocalTraining()), terms);
  PreparedUpdate prepared =
      prepare_update(update, algorithm, terms, loaded.layout, key, context.private_tensors, sent);
  if (prepared.fault && has_demands(options)) {
    // Declining would tell the server something of the data, in the clear.
    std::ranges::fill(update.differences, 0.0F);
    RP_TRY(copy_parts(sent, false, loaded.layout, update));
    update.has_loss = false;
    update.loss = 0;
    prepared = prepare_update(update, algorithm, terms, loaded.layout, key, context.private_tensors, sent);
  }
  if (prepared.fault) {
    const bool has_diverged = prepared.fault->kind == FaultKind::kNotFinite;
    context.decline_reason = has_diverged ? kDiverged : kOutOfRange;
    return invalid(has_diverged ? "training diverged: " : "", prepared.fault->detail);
  }
  if (terms.is_masked()) {
    Key seed;
    RP_TRY(host.entropy(std::as_writable_bytes(std::span(seed))));
    int64_t task = 0;
    std::from_chars(context.task_id.data(), context.task_id.data() + context.task_id.size(), task);
    update.differences = std::vector<float>();  // frees their memory
    prepared.packed = RP_TRY(mask_and_pack(update.ring, terms.masking, task, seed));
    update.ring = std::vector<int64_t>(1);  // `encode_update` asks only whether there is one
  }
  return protocol::encode_update(update, *loaded.model, loaded.layout, prepared.packed);
}

}  // namespace redpoll::sdk
