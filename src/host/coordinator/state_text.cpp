#include "host/coordinator/state_text.h"

#include "base/overloaded.h"
#include "host/job/noisy_metrics.h"

namespace redpoll {
namespace {

// The one list of the stored names, for writing and for reading.
template <class Visit>
void for_each_field(JobState& state, const Visit& visit) {
  visit("version", state.version);
  visit("phase", state.phase);
  visit("updates", state.round.updates);
  visit("fresh_weight", state.round.fresh_weight);
  visit("examples", state.round.examples);
  visit("loss_sum", state.round.loss_sum);
  visit("staleness", state.round.staleness);
  visit("last_progress", state.last_progress);
  visit("refilling", state.refilling);
  visit("tasks", state.tasks);
  visit("evaluations", state.evaluations);
  visit("scoring_taken", state.scoring_taken);
  visit("is_sealed", state.is_sealed);
  visit("clip_norm", state.clip_norm);
  visit("noise_seeds", state.noise_seeds);
  visit("largest_loss", state.largest_loss.loss);
  visit("largest_loss_examples", state.largest_loss.examples);
  visit("runner_up_loss", state.largest_loss.runner_up);
  visit("last_outlier", state.last_outlier);
  visit("free_since", state.free_since);
  visit("participants", state.participants);
  visit("failure", state.failure);
  visit("score_window", state.score_window);

  SizeBounds& sizes = state.sizes;
  visit("typical_examples", sizes.typical_examples);
  visit("typical_difference_norm", sizes.typical_norms[0]);
  visit("typical_value_norm", sizes.typical_norms[1]);
  visit("typical_counter_norm", sizes.typical_norms[2]);
  visit("trusted_examples", sizes.trusted_examples);
  visit("giant", sizes.giant);
  visit("parameter_scale", sizes.parameter_scale);
  visit("largest_claim", sizes.largest);
  visit("runner_up_examples", sizes.runner_up_examples);
  visit("round_examples", sizes.round.examples);
  visit("round_difference_norms", sizes.round.norms[0]);
  visit("round_value_norms", sizes.round.norms[1]);
  visit("round_counter_norms", sizes.round.norms[2]);
  visit("sized_updates", sizes.round.accepted);
  visit("outliers", sizes.round.outliers);
  visit("longest_difference", sizes.round.longest[0]);
  visit("longest_value", sizes.round.longest[1]);
  visit("longest_counter", sizes.round.longest[2]);
  visit("round_largest_claim", sizes.round.largest);
  visit("pull_of_largest", sizes.round.sketch_of_largest);
}

int64_t integer_in(const Tree& tree) { return tree.as<int64_t>() != nullptr ? *tree.as<int64_t>() : 0; }

}  // namespace

Tree::Table fields_of(JobState state) {
  const Overloaded to_tree{
      [](Phase phase) { return Tree(static_cast<int64_t>(phase)); },
      [](const ScoreWindow& window) { return window.rounds > 0 ? tree_of(window) : Tree(); },
      [](Time time) { return Tree(time.count()); },
      [](const TaskCounts& counts) {
        return Tree(Tree::List(counts.by_state.begin(), counts.by_state.end()));
      },
      [](const UpdateRecord& one) {
        return Tree(Tree::List{one.device, one.examples, one.norm});
      },
      [](const Histogram& histogram) {
        Tree::List pairs;
        for (const auto& [index, count] : histogram.bins) pairs.insert(pairs.end(), {index, count});
        return Tree(std::move(pairs));
      },
      [](const auto& plain) { return Tree(plain); },
  };
  Tree::Table fields;
  for_each_field(state,
                 [&](const char* name, const auto& field) { fields.emplace_back(name, to_tree(field)); });
  return fields;
}

JobState state_in(const Tree& fields) {
  const Overloaded fill{
      [](const Tree& tree, int64_t& field) { field = integer_in(tree); },
      [](const Tree& tree, Phase& field) { field = static_cast<Phase>(integer_in(tree)); },
      [](const Tree& tree, Time& field) { field = Time(integer_in(tree)); },
      [](const Tree& tree, ScoreWindow& field) { field = score_window_in(tree); },
      [](const Tree& tree, double& field) { field = tree.number().value_or(0); },
      [](const Tree& tree, std::string& field) {
        field = tree.as<std::string>() != nullptr ? *tree.as<std::string>() : "";
      },
      [](const Tree& tree, bool& field) { field = tree.as<bool>() != nullptr && *tree.as<bool>(); },
      [](const Tree& tree, UpdateRecord& field) {
        const auto* parts = tree.as<Tree::List>();
        if (parts == nullptr || parts->size() != 3 || parts->front().as<std::string>() == nullptr) return;
        field = {*parts->front().as<std::string>(), integer_in((*parts)[1]),
                 parts->back().number().value_or(0)};
      },
      [](const Tree& tree, Sketch& field) {
        const auto* numbers = tree.as<Tree::List>();
        for (size_t i = 0; numbers != nullptr && i < numbers->size(); ++i)
          field.push_back((*numbers)[i].number().value_or(0));
      },
      [](const Tree& tree, Histogram& field) {
        const auto* pairs = tree.as<Tree::List>();
        for (size_t i = 0; pairs != nullptr && i + 1 < pairs->size(); i += 2)
          field.bins.emplace_back(integer_in((*pairs)[i]), integer_in((*pairs)[i + 1]));
      },
      [](const Tree& tree, TaskCounts& field) {
        const auto* counts = tree.as<Tree::List>();
        for (size_t i = 0; counts != nullptr && i < std::min(counts->size(), kTaskStates); ++i)
          field.by_state[i] = integer_in((*counts)[i]);
      },
  };
  JobState state;
  for_each_field(state, [&](const char* name, auto& field) {
    const Tree* stored = fields.find(name);
    if (stored != nullptr && stored->as<std::monostate>() == nullptr) fill(*stored, field);
  });
  return state;
}

}  // namespace redpoll
