#include "strategy.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "locked_trainer.h"

namespace redpoll::python {
namespace {

/// Copies of the tensors whose names have this prefix, without it.
nb::dict named_with(std::string_view prefix, const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) arrays[to_str(name.substr(prefix.size()))] = to_numpy(tensor);
  }
  return arrays;
}

NamedTensors prefixed_with(std::string_view prefix, nb::handle arrays) {
  NamedTensors tensors = to_tensors(nb::cast<nb::dict>(arrays));
  for (NamedTensor& one : tensors) one.name.insert(0, prefix);
  return tensors;
}

void replace_state(NamedTensors& kept, nb::handle arrays) {
  NamedTensors state = prefixed_with(kStrategyPrefix, arrays);
  std::erase_if(kept, [](const NamedTensor& one) { return one.name.starts_with(kStrategyPrefix); });
  std::ranges::move(state, std::back_inserter(kept));
}

/// Those of the model, and the extra ones.
nb::tuple split_off_extras(NamedTensors tensors) {
  const nb::dict extras = named_with(kExtraPrefix, tensors);
  std::erase_if(tensors, [](const NamedTensor& one) { return one.name.starts_with(kSharedPrefix); });
  return nb::make_tuple(to_numpy(std::move(tensors)), extras);
}

nb::list buffer_names(const UpdateLayout& layout) {
  nb::list names;
  for (const UpdatePart& part : layout.parts) {
    if (part.kind != PartKind::kDifference) names.append(to_str(part.name));
  }
  return names;
}

nb::tuple facts_of(const StrategyRound& round) {
  NamedTensors weights;
  for (size_t i = 0; i < round.weights.size(); ++i) {
    if (round.layout.parts[i].kind != PartKind::kServed) weights.push_back(round.weights[i]);
  }
  return nb::make_tuple(round.counts.number, round.counts.updates, round.counts.population,
                        split_off_extras(std::move(weights)), named_with(kStrategyPrefix, round.state),
                        buffer_names(round.layout));
}

/// Gives a round's single updates, while its hook runs.
struct LentUpdates {
  const StrategyRound* round = nullptr;

  nb::list get() const {
    if (round == nullptr) throw std::runtime_error("a round's updates can be read only while aggregate runs");
    nb::list all;
    for (SingleUpdate& one : or_abort(without_gil(round->updates)))
      all.append(nb::make_tuple(to_str(one.device), one.examples, one.loss,
                                split_off_extras(std::move(one.change))));
    return all;
  }
};

/// Calls `end` however the scope is left.
template <class End>
struct AtEnd {
  End end;
  ~AtEnd() { end(); }
};

NamedTensors aggregate_in_python(nb::handle hook, StrategyRound& round) {
  const nb::object lent = nb::cast(LentUpdates{&round});
  const auto take_back = [&updates = nb::cast<LentUpdates&>(lent)] { updates.round = nullptr; };
  const AtEnd<decltype(take_back)> guard{take_back};
  const nb::object result = hook(facts_of(round), split_off_extras(std::move(round.mean)), lent);
  NamedTensors next = prefixed_with("", result[0]);
  std::ranges::move(prefixed_with(kExtraPrefix, result[1]), std::back_inserter(next));
  replace_state(round.state, result[2]);
  return next;
}

// All that training changes on a device, private layers too.
NamedTensors trained_in(const LocalTask& task) {
  NamedTensors tensors = task.weights();
  for (const size_t index : task.layout.private_indices) {
    const std::string& name = task.trainer.model().state[index].name;
    tensors.push_back({name, task.read(name).value()});
  }
  return tensors;
}

Status write_trained(LocalTask& task, const NamedTensors& tensors) {
  const std::vector<StateTensor>& state = task.trainer.model().state;
  for (const NamedTensor& one : tensors) {
    const auto is_it = [&](size_t index) { return state[index].name == one.name; };
    if (std::ranges::none_of(task.layout.parts, is_it, &UpdatePart::state_index) &&
        std::ranges::none_of(task.layout.private_indices, is_it))
      return invalid(quote(one.name), " is not among the tensors that the task trains");
  }
  return task.write(tensors);
}

// Under FedProx the offset moves the anchor, since a step has one correction.
Status start_with_offset(LocalTask& task, const NamedTensors& offsets, const std::vector<float>& anchor) {
  const double mu = task.local.proximal_mu;
  if (offsets.empty()) return mu > 0 ? task.start(proximal_correction(mu), anchor) : task.start({});
  std::vector<float> reference = mu > 0 ? anchor : std::vector<float>(task.layout.trainable());
  for (const auto& [name, given] : offsets) {
    const auto part = std::ranges::find(task.layout.parts, name, &UpdatePart::name);
    if (part == task.layout.parts.end() || part->kind != PartKind::kDifference || part->is_shared())
      return invalid("the correction has ", quote(name), ", which is not among the task's parameters");
    const Shape& shape = task.trainer.model().state[part->state_index].shape();
    if (given.shape() != shape)
      return invalid("the correction's ", quote(name), " has shape ", given.shape(), ", and not ", shape);
    const Tensor floats(given.view(), DType::kFloat32);
    for (size_t i = part->offset; const float offset : floats.as<float>())
      reference[i++] += mu > 0 ? static_cast<float>(-offset / mu) : offset;
  }
  return task.start(mu > 0 ? proximal_correction(mu) : offset_correction(), reference);
}

/// A task while its `train` runs. Its methods fail afterwards.
struct LentTask : LockedTrainer {
  explicit LentTask(LocalTask& task)
      : LockedTrainer(task), anchor(task.local.proximal_mu > 0 ? task.parameters() : std::vector<float>()) {}

  nb::dict trained() { return to_numpy(in_task(trained_in)); }

  void write(const nb::dict& arrays) {
    or_raise(
        in_task([tensors = to_tensors(arrays)](LocalTask& task) { return write_trained(task, tensors); }));
  }

  /// `optimizer` replaces the job's settings.
  int64_t fit(const nb::dict& correction, const std::optional<Optimizer>& optimizer) {
    return or_abort(in_task([&, offsets = to_tensors(correction)](LocalTask& task) -> Result<int64_t> {
      LocalTraining settings = task.local;
      if (optimizer) {
        settings.optimizer = *optimizer;
        settings.proximal_mu = optimizer->correction.strength;
      }
      LocalTask starter{.local = settings,
                        .layout = task.layout,
                        .trainer = task.trainer,
                        .batches = task.batches,
                        .own = task.own,
                        .key = task.key};
      if (anchor.empty() && settings.proximal_mu > 0) anchor = task.parameters();
      RP_TRY(start_with_offset(starter, offsets, anchor));
      const int64_t steps = RP_TRY(task.take_steps(task));
      if (!offsets.empty()) RP_TRY(start_with_offset(starter, {}, anchor));
      return steps;
    }));
  }

  void rewind() {
    in_task([](LocalTask& task) { task.batches.rewind(); });
  }

  /// Copies of its inputs and of its targets, or None after the last.
  nb::object next_batch() {
    std::optional<Batch> copy = or_abort(in_task([](LocalTask& task) -> Result<std::optional<Batch>> {
      const std::optional<BatchView> batch = RP_TRY(task.batches.next());
      if (!batch) return std::nullopt;
      RP_TRY(task.before_step(*batch));
      Batch own;
      for (const TensorView& input : batch->data) own.inputs.emplace_back(input);
      for (const TensorView& target : batch->targets) own.labels.emplace_back(target);
      return own;
    }));
    if (!copy) return nb::none();
    return nb::make_tuple(to_numpy(std::move(copy->inputs)), to_numpy(std::move(copy->labels)));
  }

  SharedModel model() {
    return {in_task([](LocalTask& task) { return task.trainer.shared_model(); })};
  }

  nb::str options() {
    return to_str(in_task([](LocalTask& task) { return to_json(write_options(task.local)); }));
  }

  std::optional<double> loss() {
    return in_task([](LocalTask& task) { return task.loss; });
  }

  void set_loss(double loss) {
    in_task([loss](LocalTask& task) { task.loss = loss; });
  }

  std::vector<float> anchor;  // FedProx's
};

void train_in_python(nb::handle hook, LocalTask& task) {
  or_raise(task.start(algorithm_for(task.local).correction));
  nb::dict extras;
  for (const UpdatePart& part : task.layout.parts) {
    if (part.name.starts_with(kExtraPrefix))
      extras[to_str(part.name.substr(kExtraPrefix.size()))] = to_numpy(task.read(part.name).value());
  }
  nb::dict weights = to_numpy(task.weights());
  const nb::object lent = nb::cast(new LentTask(task), nb::rv_policy::take_ownership);
  const auto take_back = [&trainer = nb::cast<LentTask&>(lent)] { trainer.give_back(); };
  const AtEnd<decltype(take_back)> guard{take_back};
  const nb::object result =
      hook(lent, reinterpret_cast<uintptr_t>(&task.trainer.model()), to_str(task.device), task.version + 1,
           task.examples, task.local.optimizer.rate(), task.key.with("strategy").at(0), weights, extras,
           named_with(kStrategyPrefix, task.own), buffer_names(task.layout));
  or_raise(task.write(prefixed_with(kExtraPrefix, result[0])));
  const bool had_state = !task.own.empty();
  replace_state(task.own, result[1]);
  // A task that leaves nothing would leave the device's state as it was.
  if (had_state && task.own.empty()) task.own.push_back({"redpoll.emptied"});
}

}  // namespace

Strategy strategy_from(nb::handle hooks, const PythonGuard& guard) {
  const auto held = share_with_gil<nb::object>(nb::borrow(hooks));
  const auto has = [&](const char* name) { return nb::cast<bool>(hooks.attr("has")(name)); };
  // Calls `work(hook)`, and gives its result.
  const auto call = [held, guard](const char* name, const auto& work) {
    using Value = decltype(work(nb::handle()));
    Value value{};
    const Status status = guard(name, [&] { value = work(nb::object(held->attr(name))); });
    return status.ok() ? Result<Value>(std::move(value)) : status.error();
  };
  Strategy strategy;
  if (has("extras")) {
    strategy.extras = [call](const NamedTensors& weights) {
      return call("extras", [&](nb::handle hook) { return prefixed_with("", hook(to_numpy(weights))); });
    };
  }
  if (has("select")) {
    strategy.select = [call](StrategyRound& round, const std::vector<std::string>& ids) {
      return call("select", [&](nb::handle hook) {
        const nb::object result = hook(facts_of(round), to_strs(ids));
        replace_state(round.state, result[1]);
        return nb::cast<std::vector<size_t>>(result[0]);
      });
    };
  }
  if (has("aggregate")) {
    strategy.aggregate = [call](StrategyRound& round) {
      return call("aggregate", [&](nb::handle hook) { return aggregate_in_python(hook, round); });
    };
  }
  if (has("train")) {
    strategy.train = [held, guard](LocalTask& task) {
      return guard("train", [&] { train_in_python(nb::object(held->attr("train")), task); });
    };
  }
  return strategy;
}

void bind_strategy(nb::module_& module) {
  nb::class_<LentUpdates>(module, "LentUpdates").def("get", &LentUpdates::get);
  nb::class_<LentTask, LockedTrainer>(module, "LentTask")
      .def("trained", &LentTask::trained)
      .def("write", &LentTask::write)
      .def("fit", &LentTask::fit, nb::arg(), nb::arg().none())
      .def("rewind", &LentTask::rewind)
      .def("next_batch", &LentTask::next_batch)
      .def("model", &LentTask::model)
      .def("options", &LentTask::options)
      .def("loss", &LentTask::loss)
      .def("set_loss", &LentTask::set_loss);
}

}  // namespace redpoll::python
