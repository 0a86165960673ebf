#include "device/algorithms/algorithm.h"

#include "device/algorithms/statistics.h"

namespace redpoll {

Algorithm algorithm_for(const LocalTraining& local, const UploadTerms& terms) {
  Algorithm algorithm;
  if (local.proximal_mu > 0) add_fedprox(algorithm, local.proximal_mu);
  switch (local.procedure) {
    case Procedure::kPlain: break;
    case Procedure::kScaffold: add_scaffold(algorithm); break;
    case Procedure::kFedNova: add_fednova(algorithm); break;
    case Procedure::kDitto: add_ditto(algorithm); break;
    case Procedure::kStatistics: add_statistics(algorithm); break;
  }
  if (terms.compression == Compression::kTopK) add_error_feedback(algorithm);
  return algorithm;
}

void add_server_side(Algorithm& algorithm, AlgorithmName name, const ServerOptimizer& optimizer) {
  add_server_optimizer(algorithm, optimizer);
  switch (name) {
    case AlgorithmName::kFedAvg:
    case AlgorithmName::kDitto: break;
    case AlgorithmName::kScaffold: add_scaffold_server(algorithm); break;
    case AlgorithmName::kFedNova: add_fednova_server(algorithm); break;
    case AlgorithmName::kFedSvd: add_fedsvd(algorithm); break;
    case AlgorithmName::kFfaLora: add_ffa_lora(algorithm); break;
  }
}

Optimizer corrected_optimizer(const LocalTraining& local) {
  Optimizer optimizer = local.optimizer;
  optimizer.correction = algorithm_for(local).correction;
  return optimizer;
}

void add_shared_tensor(Model& model, std::string name, Tensor first, StateKind kind) {
  model.state.push_back(
      {.name = std::move(name), .kind = kind, .trainable = false, .value = std::move(first)});
}

}  // namespace redpoll
