#include "host/setup/job_setup.h"

#include <algorithm>

#include "device/data/tables/names.h"
#include "device/update/fault.h"
#include "engine/model/losses.h"
#include "engine/model/trainable.h"
#include "host/interop/adapter.h"
#include "host/interop/model_io.h"
#include "host/job/schedule.h"
#include "host/readers/description.h"
#include "host/setup/job_data.h"
#include "host/setup/redraw.h"
#include "host/statistics/sums_model.h"
#include "host/statistics/supply.h"

namespace redpoll {
namespace {

Status check_finite(const Model& model, const UpdateLayout& layout) {
  for (const UpdatePart& part : layout.parts) {
    const Tensor numbers(model.state[part.state_index].value.view(), DType::kFloat32);
    // A buffer may start at infinity, as a running minimum does.
    if (has_diverged(numbers.as<float>(), part.kind == PartKind::kValue ? &numbers : nullptr)) {
      return invalid(quote(part.name), " holds NaN or infinity");
    }
  }
  return {};
}

Status fit_batching(const Job& job, const Model& model, Batching& batching) {
  const BatchRange range = batch_range(model);
  const std::string given = text(job.location_of("local.batch_size"), " is ", batching.batch_size);
  if (batching.batch_size < range.smallest || batching.batch_size > range.largest) {
    return invalid(given, ", but the model was exported for batches of ", range.smallest, " to ",
                   range.largest);
  }
  batching.smallest = smallest_batch(model);
  if (batching.batch_size >= batching.smallest) return {};
  return describe_step(model, {}, example_batch(model, 1))
      .error()
      .within(given, ", and the model needs 2 or more");
}

Status set_private(Model& model, const std::vector<std::string>& patterns) {
  const UpdateLayout layout = RP_TRY(find_update_layout(model));
  std::vector<std::string> names;
  std::string marked = "\n";
  for (const UpdatePart& part : layout.parts) names.push_back(part.name);
  for (const std::string& pattern : patterns) {
    const size_t before = marked.size();
    const auto matches = [&](const std::string& name) { return matches_pattern(pattern, name); };
    for (const UpdatePart& part : layout.parts) {
      if (matches(part.name) || std::ranges::any_of(model.state[part.state_index].aliases, matches))
        marked += part.name + "\n";
    }
    if (marked.size() == before)
      return invalid("the pattern ", quote(pattern), " matches none of the tensors that train, which are ",
                     some_of(names));
  }
  model.metadata[kPrivateKey] = marked;
  if (RP_TRY(find_update_layout(model)).differences == 0)
    return invalid("it leaves no parameter for the devices to share");
  return {};
}

Status load_initial_weights(const Job& job, Model& model) {
  const StampedWeights weights = RP_TRY(load_stamped_weights(job.initial_weights));
  const std::map<std::string, std::string> metadata = model.metadata;
  if (job.format > 1) RP_TRY(inherit_description(job, weights.data, model).within(job.initial_weights));
  RP_TRY(load_whole_or_trained(model, weights.tensors).within(job.initial_weights));
  if (job.format == 1) {
    // Its noise was chosen for the spend of its `model`, whatever the weights.
    model.metadata = metadata;
  } else if (weights.spend.as<Tree::Table>() != nullptr) {
    stamp_privacy(model, weights.spend);
  }
  return {};
}

Status take_statistics(const Job& job, Model& model) {
  return supply_statistics(job, RP_TRY(load_statistics(job.data_statistics)), model);
}

Status prepare_for_algorithm(const Job& job, Model& model) {
  const Algorithm algorithm = algorithm_of(job);
  if (algorithm.prepare_model != nullptr) {
    // The stamp is tied to the weights' values, and what they have spent stays spent in another form.
    const Tree spend = RP_TRY(stamped_spend(model));
    RP_TRY(algorithm.prepare_model(model).within(job.location_of("federation.algorithm"), " is ",
                                                 quote(choice_name(job.federation.algorithm))));
    stamp_privacy(model, spend);
  }
  return {};
}

// Compression gives each block of numbers one scale, and a shared tensor's numbers may be far larger than
// those before it. So each gets a gap of zeros in front, and starts a block.
Status start_blocks_at_shared_tensors(Model& model) {
  constexpr size_t kLargestBlock = 256;
  size_t gaps = 0;
  size_t shift = 0;
  const UpdateLayout layout = RP_TRY(find_update_layout(model));
  for (const UpdatePart& part : layout.parts) {
    const size_t lack = (kLargestBlock - (part.offset + shift) % kLargestBlock) % kLargestBlock;
    if (part.kind != PartKind::kDifference || !part.is_shared() || lack == 0) continue;
    add_shared_tensor(model, text(kSharedPrefix, "gap.", gaps),
                      Tensor(DType::kFloat32, {static_cast<int64_t>(lack)}));
    std::rotate(model.state.begin() + static_cast<ptrdiff_t>(part.state_index + gaps++),
                model.state.end() - 1, model.state.end());
    shift += lack;
  }
  return {};
}

}  // namespace

Result<std::shared_ptr<const Model>> prepare_model(const Job& job, std::optional<Model> given,
                                                   const Strategy* strategy) {
  if (job.statistics.is_on) {
    if (given) return invalid("a job with [statistics] takes no model");
    return std::make_shared<const Model>(RP_TRY(statistics_model(job)));
  }
  if (!given && job.model.empty()) {
    return invalid(job.location_of("model"),
                   " is missing: name a model file, or one such as \"builtin:lenet\"");
  }
  const std::string name = given ? "the model" : job.model;
  Model model = given ? std::move(*given) : RP_TRY(load_model(job.model, static_cast<uint64_t>(job.seed)));
  if (!job.loss.empty()) RP_TRY(set_loss(model, job.loss).within(job.location_of("loss")));
  if (!has_loss(model)) {
    return invalid(name, ": it has no loss; set the key loss to one of ", join(loss_names()));
  }
  if (!job.trainable.empty())
    RP_TRY(set_trainable(model, job.trainable).within(job.location_of("trainable")));
  if (job.has("data.pixels")) model.data.pixels = stated_pixels(job.data);
  if (job.has("data.transforms") && job.format > 1) {
    const Tree& transforms = job.components.transforms;
    model.data.transforms = transforms.as<Tree::List>()->empty() ? "" : to_json(transforms);
  }
  RP_TRY(transforms_of(model).within(name));
  RP_TRY(take_text_keys(model, job.data).within(name));
  if (!job.data.classes.empty()) model.data.classes = job.data.classes;
  const UpdateLayout layout = RP_TRY(find_update_layout(model).within(name));
  if (layout.differences == 0) return invalid(name, ": it has no parameter to train");
  if (job.redraw_weights)
    RP_TRY(redraw_weights(model, static_cast<uint64_t>(job.seed)).within(job.location_of("redraw_weights")));
  if (!job.initial_weights.empty()) RP_TRY(load_initial_weights(job, model));
  RP_TRY(check_finite(model, layout).within(job.initial_weights.empty() ? name : job.initial_weights));
  if (!job.data_statistics.empty())
    RP_TRY(take_statistics(job, model).within(job.location_of("data.statistics")));
  if (!job.private_layers.empty())
    RP_TRY(set_private(model, job.private_layers).within(job.location_of("private")));
  RP_TRY(prepare_for_algorithm(job, model));
  if (strategy != nullptr) RP_TRY(add_extras(*strategy, model, RP_TRY(find_update_layout(model))));
  if (job.compression.upload != Compression::kNone || job.compression.download != Compression::kNone)
    RP_TRY(start_blocks_at_shared_tensors(model));
  return std::make_shared<const Model>(std::move(model));
}

Result<LocalTraining> local_training(const Job& job, const Model& model) {
  LocalTraining training = job.local;
  const std::optional<int64_t> fixed = fixed_batch_size(model);
  if (!fixed) {
    RP_TRY(fit_batching(job, model, training.batching));
    return training;
  }
  if (job.has("local.batch_size") && training.batching.batch_size != *fixed) {
    return invalid(job.location_of("local.batch_size"), " is ", training.batching.batch_size,
                   ", but the model was exported for batches of exactly ", *fixed,
                   "; set it to that, or leave it out");
  }
  training.batching.batch_size = *fixed;
  training.batching.drop_last = true;
  return training;
}

Result<BatchTransform> transforms_of(const Job& job, const Model& model) {
  return job.has("data.transforms") ? builtin_transforms(job.components.transforms) : transforms_of(model);
}

std::optional<std::string> short_batch_warning(const Batching& batching, int64_t examples) {
  const int64_t last = examples % batching.batch_size;
  if (batching.drop_last || last == 0 || last >= batching.smallest) return std::nullopt;
  return text("the model cannot train on fewer than ", batching.smallest,
              " examples at once, so a shorter last batch is left out");
}

}  // namespace redpoll
