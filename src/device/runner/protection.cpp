#include "device/runner/protection.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include "device/algorithms/prepare_update.h"
#include "device/components/pipeline.h"
#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/update/bounded_score.h"
#include "device/update/clipping.h"
#include "device/update/masking.h"
#include "device/update/ring.h"

namespace redpoll::sdk {
namespace {

constexpr int64_t kMinThreshold = 2;

// The buffer as the server sent it, in the type of the result's.
Result<Tensor> as_sent(const NamedTensor& buffer, const NamedTensors& sent) {
  const Tensor* before = find_tensor(sent, buffer.name);
  if (before == nullptr || before->shape() != buffer.tensor.shape())
    return invalid("a filter changed which tensors the result has");
  return Tensor(before->view(), buffer.tensor.dtype());
}

double change_of(float before, float after) { return after == before ? 0 : double{after} - double{before}; }

// The subtraction is exact, even where a double could not tell the two apart.
double change_of(int64_t before, int64_t after) {
  const auto distance = static_cast<double>(static_cast<uint64_t>(std::max(before, after)) -
                                            static_cast<uint64_t>(std::min(before, after)));
  return after < before ? -distance : distance;
}

// These two move `before` by at most `change`.
float moved_by(float before, double change) {
  const auto after = static_cast<float>(before + change);
  return std::abs(change_of(before, after)) > std::abs(change) ? std::nextafter(after, before) : after;
}

int64_t moved_by(int64_t before, double change) {
  constexpr double kMaxChange = 0x1p62;
  return before + static_cast<int64_t>(std::clamp(change, -kMaxChange, kMaxChange));
}

// Calls `visit(before, after)` for each number of the result's buffers.
Status for_each_number(Dxo& result, const NamedTensors& sent, const auto& visit) {
  for (NamedTensor& buffer : result.buffers) {
    const Tensor before = RP_TRY(as_sent(buffer, sent));
    const auto walk = [&](auto starts, auto ends) {
      for (size_t i = 0; i < ends.size(); ++i) visit(starts[i], ends[i]);
    };
    if (before.dtype() == DType::kFloat32) {
      walk(before.as<float>(), buffer.tensor.as<float>());
    } else {
      walk(before.as<int64_t>(), buffer.tensor.as<int64_t>());
    }
  }
  return {};
}

Result<double> norm_of_buffers_change(Dxo& result, const NamedTensors& sent) {
  double squares = 0;
  RP_TRY(for_each_number(result, sent, [&](auto before, auto after) {
    const double change = change_of(before, after);
    squares += change * change;
  }));
  return std::sqrt(squares);
}

void erase_from_meta(Dxo& result, std::string_view key) {
  if (auto* meta = std::get_if<Tree::Table>(&result.meta.value))
    std::erase_if(*meta, [&](const auto& entry) { return entry.first == key; });
}

// By sealing the terms, a device tells the unmasker that its update is within their sensitivity.
Status check_can_vouch(const UploadTerms& terms) {
  const MaskingTerms& masking = terms.masking;
  constexpr double kMinClipNorm = 1e-30;  // far below it, floats are too coarse to be clipped
  constexpr double kForLastBits = 1 + 1e-12;
  const bool is_bounded =
      terms.is_private && terms.is_masked() && terms.clip_norm >= kMinClipNorm &&
      sensitivity_of(terms, static_cast<size_t>(masking.narrow)) <= masking.sensitivity * kForLastBits;
  if (!is_bounded) return invalid("an update could be larger than the sensitivity that they state");
  return check_mechanism(masking.blt, masking.tree_height, masking.limits);
}

Status check_has_noise(const MaskingTerms& terms, const RunnerOptions& options) {
  if (options.min_noise == 0 && options.max_epsilon == 0) return {};
  if (!terms.is_vouched()) {
    return unsupported(
        "the app demands noise from the unmasker, which needs a new job with [privacy] and "
        "masking.adds_noise");
  }
  const double noise = noise_for_one_turn(terms);
  if (is_enough_noise(noise, options.min_noise)) return {};
  return unsupported("the job's noise multiplier for one turn is ", noise, ", but the app demands ",
                     options.min_noise);
}

// Unsupported, if a result under these terms would give less than the app demands.
Status check_meets_demands(const Assignment& task, const UploadTerms& terms, const RunnerOptions& options) {
  if (task.name == "evaluate" && has_demands(options))
    return unsupported("the app has privacy demands, which a score would not meet");
  if (options.unmasker_key.empty()) return {};
  if (!terms.is_masked())
    return unsupported("the app sends only masked results, and this task's would not be");
  const Result<Key> key = key_from_hex(terms.masking.unmasker_key);
  if (!key.ok() || *key != RP_TRY(key_from_hex(options.unmasker_key)))
    return unsupported("the job's unmasker is not the one whose key the app has");
  const int64_t least = std::max(options.min_threshold, kMinThreshold);
  if (terms.masking.threshold >= least) return check_has_noise(terms.masking, options);
  return unsupported("the job unmasks sums of ", terms.masking.threshold, " updates, but the app demands ",
                     least);
}

// Scales the change to parameters and buffers together, to a Euclidean norm of at most `limit`. Buffers are
// rounded towards no change. It drops the loss, which no norm bounds. Gives the norm of the buffers' change.
Result<double> clip_change(Dxo& result, const NamedTensors& sent, double limit) {
  erase_from_meta(result, "loss");
  // No norm bounds a change from infinity.
  RP_TRY(for_each_number(result, sent, [](auto before, auto& after) {
    if (std::isinf(static_cast<double>(before))) after = before;
  }));
  const double of_buffers = RP_TRY(norm_of_buffers_change(result, sent));
  double norm = of_buffers;
  for (const auto& [name, tensor] : result.weights) norm = std::hypot(norm, norm_of(tensor.as<float>()));
  if (norm <= limit) return of_buffers;
  if (!std::isfinite(norm)) {  // as when the server sent a buffer that holds NaN
    RP_TRY(withhold_change(result, sent));
    return 0.0;
  }
  const double factor = limit / norm * (1 - 0x1p-22);  // a hair less, as each product is rounded to a float
  for (auto& [name, tensor] : result.weights) {
    for (float& number : tensor.as<float>()) number = static_cast<float>(number * factor);
  }
  RP_TRY(for_each_number(result, sent, [factor](auto before, auto& after) {
    after = moved_by(before, factor * change_of(before, after));
  }));
  return norm_of_buffers_change(result, sent);
}

Status check_can_train(const LocalTraining& local, const RunnerOptions& options) {
  if (!local.strategy.empty() && local.strategy != options.strategy_name) {
    return unsupported("the job trains with the strategy ", quote(local.strategy),
                       ", which needs a Python device that is given it");
  }
  if (local.procedure == Procedure::kFedNova && options.max_clip_norm > 0)
    return unsupported("the app demands clipping, which FedNova's count of steps cannot have");
  if (local.procedure == Procedure::kStatistics && options.max_clip_norm > 0 &&
      options.max_clip_norm < local.statistics.norm)
    return unsupported(
        "the app's max_clip_norm is below the job's privacy.clip_norm, and would bias its sums");
  return {};
}

}  // namespace

Result<UploadTerms> terms_for(const Assignment& task, const RunnerOptions& options,
                              const Identity& identity) {
  UploadTerms terms;
  const Tree* given = task.program && task.name != "evaluate" ? task.config.find("upload") : nullptr;
  if (given != nullptr)
    terms = RP_TRY(protocol::decode<UploadTerms>(to_json(*given)).within("the job's terms"));
  terms.takes_rows = task.sparse.uploads && !terms.is_masked();
  if (terms.masking.is_vouched()) {
    RP_TRY(check_can_vouch(terms).within("the job's terms"));
    terms.masking.pseudonym = pseudonym_of(terms.masking.job_id, identity.device);
  }
  RP_TRY(check_meets_demands(task, terms, options));
  if (task.local && task.name != "evaluate") RP_TRY(check_can_train(*task.local, options));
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
  if (terms.compression == Compression::kTopK) {
    // What error feedback has held back is added later, and must fit in what the buffers have left of the
    // norm.
    const double left = std::max(limit * std::sqrt(std::max(0.0, 1 - share_of_buffers * share_of_buffers)),
                                 std::numeric_limits<double>::min());
    terms.clip_norm = terms.clip_norm > 0 ? std::min(terms.clip_norm, left) : left;
  }
  return terms;
}

Result<Bytes> protected_update(Dxo& result, const Score& held_out, const NamedTensors& sent,
                               const UploadTerms& terms, const LoadedModel& loaded, Context& context,
                               const RunnerOptions& options, const Host& host) {
  Update update = RP_TRY(update_in(result, loaded.layout));
  result.weights.clear();
  set_score(update, held_out, terms.scores);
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

Status check_demands(const RunnerOptions& options) {
  if (options.max_epsilon > 0 && options.delta == 0) return invalid("max_epsilon needs a delta");
  if (options.min_noise > 0 && options.unmasker_key.empty())
    return invalid("a minimum noise needs the unmasker's key");
  if (options.unmasker_key.empty())
    return options.min_threshold == 0 ? Status() : invalid("a minimum threshold needs the unmasker's key");
  if (options.protocol == Protocol::kFlare)
    return invalid("FLARE's protocol has no masking, which the unmasker's key demands");
  RP_TRY(key_from_hex(options.unmasker_key).within("the unmasker's key"));
  return {};
}

bool has_demands(const RunnerOptions& options) {
  return !options.unmasker_key.empty() || options.max_clip_norm > 0 || options.max_epsilon > 0;
}

std::string describe_demands(const RunnerOptions& options) {
  Tree::List demands{options.unmasker_key, options.min_threshold, options.max_clip_norm};
  // Without these, a result that an earlier release has stored still meets the demands.
  if (options.min_noise > 0 || options.max_epsilon > 0)
    demands.emplace_back(text(options.min_noise, " ", options.max_epsilon, " ", options.delta));
  return to_json(std::move(demands));
}

Status withhold_change(Dxo& result, const NamedTensors& sent) {
  erase_from_meta(result, "loss");
  for (auto& [name, tensor] : result.weights) std::ranges::fill(tensor.as<float>(), 0.0F);
  return for_each_number(result, sent, [](auto before, auto& after) { after = before; });
}

}  // namespace redpoll::sdk
