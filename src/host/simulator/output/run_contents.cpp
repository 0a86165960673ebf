#include "host/simulator/output/run_contents.h"

#include <algorithm>
#include <numeric>

#include "device/algorithms/local_task.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "host/digest/digest.h"
#include "host/setup/data_cache.h"

namespace redpoll {
namespace {

constexpr int64_t kValuesAtOnce = 1 << 18;

std::string hash_of_list(const Tree::List& parts) {
  const std::string json = to_json(parts);
  return sha256_of_pieces({{.view = bytes_of(json)}});
}

Result<std::string> hash_through(DataCache* cache, const Tree::List& key, const ByteSource& source) {
  return cache != nullptr ? cache->hash(to_json(key), source) : sha256_of_source(source);
}

// Without what only tells where and on which batch it was exported.
Program bare_program(Program program) {
  for (Symbol& symbol : program.symbols) symbol.example = symbol.min;
  for (Operation& operation : program.operations) operation.source.clear();
  return program;
}

bool is_of_algorithm(const StateTensor& tensor) { return tensor.name.starts_with(kAlgorithmPrefix); }

// Whether no job could change it, as a frozen weight, or a buffer that the program only reads.
bool is_fixed(const Model& model, const StateTensor& tensor) {
  if (tensor.kind == StateKind::kParameter) return !tensor.trainable;
  return !tensor.is_held() && std::ranges::none_of(model.training.outputs, [&](const ProgramOutput& output) {
    return output.role == OutputRole::kStateUpdate && output.name == tensor.name;
  });
}

// The programs, and which tensors are fixed.
std::string hash_of_structure(const Model& model) {
  Model programs{.training = bare_program(model.training)};
  if (model.evaluation) programs.evaluation = bare_program(*model.evaluation);
  if (model.loss) programs.loss = bare_program(*model.loss);
  for (const Program& loss : model.other_losses) programs.other_losses.push_back(bare_program(loss));
  Tree::List parts{sha256_of_pieces(redpoll_pieces(programs))};
  for (const StateTensor& tensor : model.state) {
    if (!is_of_algorithm(tensor)) parts.emplace_back(Tree::List{tensor.name, is_fixed(model, tensor)});
  }
  return hash_of_list(parts);
}

// The values of the tensors that are fixed, or of the others.
Result<std::string> hash_of_weights(const Setup& setup, const std::string& structure, bool fixed,
                                    DataCache* cache) {
  Pieces pieces;
  for (const StateTensor& tensor : setup.model->state) {
    if (!is_of_algorithm(tensor) && is_fixed(*setup.model, tensor) == fixed)
      pieces.push_back(piece_of(tensor.value));
  }
  const Job& job = setup.job;
  const Tree::List key{structure, job.model, job.initial_weights, fixed,
                       fixed ? "" : choice_name(job.federation.algorithm)};
  return hash_through(cache, key, source_of_pieces(pieces));
}

Status read_values(const Dataset& dataset, size_t column, const ByteSink& sink) {
  const ColumnSpec& spec = dataset.layout().columns[column];
  const int64_t step = 1 + kValuesAtOnce / std::max<int64_t>(1, element_count(spec.shape));
  for (int64_t first = 0; first < dataset.size(); first += step) {
    std::vector<int64_t> rows(static_cast<size_t>(std::min(step, dataset.size() - first)));
    std::iota(rows.begin(), rows.end(), first);
    Tensor values(spec.dtype, batch_shape(spec.shape, std::ssize(rows)));
    RP_TRY(dataset.read(column, rows, values));
    sink(values.bytes());
  }
  return {};
}

// Texts go as their tokens, since their columns are mostly padding.
Status read_examples(const Dataset& dataset, const ByteSink& sink) {
  const DataLayout& layout = dataset.layout();
  for (size_t column = 0; column < layout.columns.size(); ++column) {
    const ColumnSpec& spec = layout.columns[column];
    const Shape shape = batch_shape(spec.shape, dataset.size());
    sink(bytes_of(to_json(Tree::List{static_cast<int>(spec.dtype), Tree::List(shape.begin(), shape.end())})));
    if (!spec.tokens) RP_TRY(read_values(dataset, column, sink));
  }
  for (int64_t row = 0; layout.sequences && row < dataset.size(); ++row) {
    const Sequence sequence = dataset.sequence(row);
    sink(bytes_of(text(sequence.ids.size(), " ", sequence.prompt, " ")));
    sink(std::as_bytes(sequence.ids));
  }
  return {};
}

// With the description, which says how the examples become the model's inputs.
Result<std::string> hash_of_examples(const Setup& setup, bool is_training, DataCache* cache) {
  const std::string description = sha256_of_pieces(redpoll_pieces({.data = setup.model->data}));
  const Job& job = setup.job;
  DataOptions options = job.data;
  const Tree::List key{is_training,
                       is_training ? job.simulation.data : job.evaluation.data,
                       job.privacy.is_on,
                       job.model,
                       job.loss,
                       description,
                       write_options(options_of(options))};
  return hash_through(cache, key, [&](const ByteSink& sink) -> Status {
    if (is_training) sink(bytes_of(description));
    for (const std::shared_ptr<const Dataset>& dataset : is_training ? setup.sources : setup.evaluation)
      RP_TRY(read_examples(*dataset, sink));
    return {};
  });
}

}  // namespace

Result<Tree::Table> contents_of_run(const Setup& setup, bool is_model_given, DataCache* cache) {
  const Job& job = setup.job;
  // The seed draws all weights of a built-in model, also those that the job freezes.
  const bool is_drawn = !is_model_given && job.model.starts_with("builtin:") && job.initial_weights.empty();
  const bool starts_drawn = is_drawn || (job.redraw_weights && job.initial_weights.empty());
  const std::string structure = hash_of_structure(*setup.model);
  const std::string fixed = is_drawn ? "" : RP_TRY(hash_of_weights(setup, structure, true, cache));
  const std::string first =
      starts_drawn ? hash_of_list({}) : RP_TRY(hash_of_weights(setup, structure, false, cache));
  const std::string examples = RP_TRY(hash_of_examples(setup, true, cache));
  const std::string evaluation = RP_TRY(hash_of_examples(setup, false, cache));
  const std::string devices =
      text(setup.owners_checksum, " ", setup.fleet.partition_checksum, " ", setup.profiles.trace_checksum());
  return Tree::Table{{kModelContent, hash_of_list({structure, fixed})},
                     {kFirstWeightsContent, first},
                     {kDataContent, hash_of_list({examples, devices})},
                     {kEvaluationContent, evaluation}};
}

Tree::Table public_contents(Tree::Table contents) {
  std::erase_if(contents, [](const Tree::Entry& content) {
    return content.first == kDataContent || content.first == kEvaluationContent;
  });
  return contents;
}

}  // namespace redpoll
