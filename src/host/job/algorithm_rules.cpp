#include "host/job/algorithm_rules.h"

#include <algorithm>

namespace redpoll {
namespace {

// A setting that an algorithm cannot go with, if the job has it; and the end of a sentence that says why.
struct Obstacle {
  bool is_there;
  const char* reason;
};

Status refuse_for(const std::string& subject, std::initializer_list<Obstacle> obstacles) {
  for (const Obstacle& obstacle : obstacles) {
    if (obstacle.is_there) return invalid(subject, ", which cannot go with ", obstacle.reason);
  }
  return {};
}

// For whatever changes how devices train.
Status check_devices_can(const Job& job, const std::string& subject) {
  return refuse_for(
      subject, {{job.serving.flare, "[flare], whose devices do not know it"},
                {has_own_trainer(job),
                 "devices.executors or a trainer among devices.components, which would train in its place"}});
}

Status check_scaffold(const Job& job, const std::string& subject) {
  const Compression upload = job.compression.upload;
  return refuse_for(
      subject,
      {{!job.local.optimizer.is_sgd(), "local.optimizer: only with SGD does a change tell the mean gradient"},
       {job.local.proximal_mu > 0,
        "local.proximal_mu: each is a correction of the gradient, and a step has one"},
       {job.federation.is_async(), "an asynchronous job: its control variates are those of one round"},
       {job.privacy.is_on,
        "[privacy]: noise would pile up in the server's control variate, and never leave it"},
       {job.robustness.rule != MeanRule::kMean || job.robustness.norm_bound,
        "robustness.rule or norm_bound: the server's control variate must be the exact mean of the devices'"},
       {upload == Compression::kTopK || (job.masking.is_on && upload != Compression::kNone),
        "top-k, nor with compression under [masking]: a device must know just what the server has of its "
        "control variate"}});
}

Status check_fednova(const Job& job, const std::string& subject) {
  return refuse_for(
      subject,
      {{!job.local.optimizer.is_sgd(), "local.optimizer: its count of steps is defined for SGD"},
       {job.privacy.is_on,
        "[privacy]: a device's count of steps tells how many examples it has, and no noise covers that. "
        "With local.steps, all devices take as many steps and \"fedavg\" does the same"}});
}

Status check_basis(const Job& job, const Algorithm& algorithm, const std::string& subject) {
  for (const auto& [is_kept, what] :
       {std::pair{job.federation.is_async(), "the late updates of an asynchronous job"},
        {!algorithm.server_state.empty(), "the state of federation.server_optimizer or server_momentum"},
        {job.compression.upload == Compression::kTopK,
         "what compression.upload = \"topk\" holds back on devices"}}) {
    if (is_kept) {
      return invalid(subject, ", which changes the weights' basis between rounds, so ", what,
                     " would be in an old one. \"ffa_lora\" keeps one basis");
    }
  }
  return {};
}

Status check_built_in(const Job& job) {
  const Algorithm algorithm = algorithm_of(job);
  const std::string subject =
      text(job.location_of("federation.algorithm"), " is ", quote(choice_name(job.federation.algorithm)));
  if (algorithm.train) RP_TRY(check_devices_can(job, subject));
  if (algorithm.prepare_model != nullptr && job.serving.flare) {
    return invalid(subject, ", which cannot go with [flare], whose devices do not know it. Freeze A with ",
                   R"(trainable = ["*lora_B*"] instead)");
  }
  switch (job.federation.algorithm) {
    case AlgorithmName::kScaffold: return check_scaffold(job, subject);
    case AlgorithmName::kFedNova: return check_fednova(job, subject);
    case AlgorithmName::kDitto:
      return refuse_for(
          subject, {{!job.private_layers.empty(), "private: it keeps a whole model on each device already"}});
    default: return algorithm.change_basis != nullptr ? check_basis(job, algorithm, subject) : Status();
  }
}

Status check_strategy(const Job& job) {
  const StrategySettings& strategy = job.strategy;
  if (strategy.name.empty())
    return strategy.hooks.empty() ? Status() : invalid(job.location_of("strategy.name"), " is missing");
  const auto subject = [&](const char* hook) {
    return text("the strategy ", quote(strategy.name), " has `", hook, "`");
  };
  const AlgorithmName name = job.federation.algorithm;
  const bool is_named = name != AlgorithmName::kFedAvg && name != AlgorithmName::kFfaLora;
  const Obstacle named{is_named, "federation.algorithm: both say how that is done"};
  const ServerOptimizer& server = job.federation.server;
  const bool sets_step = server.rule != ServerRule::kSgd || server.learning_rate != 1 || server.momentum != 0;
  if (strategy.has("extras"))
    RP_TRY(refuse_for(subject("extras"),
                      {named, {job.serving.flare, "[flare], whose devices do not know them"}}));
  if (strategy.has("train")) {
    RP_TRY(check_devices_can(job, subject("train")));
    RP_TRY(refuse_for(subject("train"), {named,
                                         {job.privacy.sampling == Sampling::kPoisson,
                                          "privacy.sampling = \"poisson\", whose bound does not hold when "
                                          "devices may remember earlier rounds"}}));
  }
  if (strategy.has("aggregate")) {
    RP_TRY(refuse_for(
        subject("aggregate"),
        {{is_named && name != AlgorithmName::kDitto, named.reason},
         {sets_step, "federation.server_optimizer and its keys: it takes the server's step itself"}}));
  }
  if (!strategy.has("select")) return {};
  return refuse_for(
      subject("select"),
      {{job.privacy.is_on, "[privacy], whose accounting holds only for its own way of choosing devices"},
       {job.federation.is_async(), "an asynchronous job, which has no rounds to invite devices to"}});
}

}  // namespace

bool has_own_trainer(const Job& job) {
  const auto* components = job.components.components.as<Tree::List>();
  const auto is_trainer = [](const Tree& component) {
    return component.optional_string("name") == "trainer";
  };
  return job.has("devices.executors") ||
         (components != nullptr && std::ranges::any_of(*components, is_trainer));
}

void settle_algorithm(Job& job) {
  FederationSettings& federation = job.federation;
  LocalSettings& local = job.local;
  switch (federation.algorithm) {
    case AlgorithmName::kScaffold: local.procedure = Procedure::kScaffold; break;
    case AlgorithmName::kFedNova: local.procedure = Procedure::kFedNova; break;
    case AlgorithmName::kDitto: local.procedure = Procedure::kDitto; break;
    default: break;
  }
  if (job.strategy.has("train")) local.strategy = job.strategy.name;
  // As in its paper.
  if (local.procedure == Procedure::kScaffold && !job.has("federation.weighting") &&
      !job.has("federation.weight_cap"))
    federation.weighting = Weighting::kEqual;
}

Status check_algorithm(const Job& job) {
  if (job.local.steps) {
    const std::string subject = text(job.location_of("local.steps"), " is ", *job.local.steps);
    RP_TRY(refuse_for(subject, {{job.has("local.epochs"), "local.epochs: give one of them"},
                                {job.serving.flare, "[flare], whose devices count only epochs"}}));
  }
  if (job.federation.population.value_or(kMaxUpdates) < job.federation.min_updates)
    return invalid(job.location_of("federation.population"), " is below federation.min_updates");
  RP_TRY(check_built_in(job));
  return check_strategy(job);
}

}  // namespace redpoll
