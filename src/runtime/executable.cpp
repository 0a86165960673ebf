#include "runtime/executable.h"

#include <algorithm>
#include <chrono>

#include "kernels/dispatch.h"
#include "runtime/bind.h"

namespace redpoll::runtime {

Executable::Executable(compile::Plan plan, Workspace& workspace)
    : plan_(std::move(plan)), workspace_(&workspace), constants_(plan_.constant_bytes) {
  calls_ = bind_all(plan_.steps);
  for (const compile::Buffer& buffer : plan_.buffers) {
    if (const Tensor* content = buffer.content.get()) {
      convert_elements(content->bytes().data(), content->dtype(), constants_.data() + buffer.offset,
                       compile::stored_as(content->dtype()), static_cast<size_t>(content->size()));
    }
  }
}

Result<Executable> Executable::create(compile::Plan plan, Workspace& workspace) {
  Executable executable(std::move(plan), workspace);
  const std::vector<BoundCall> setup = executable.bind_all(executable.plan_.setup);
  workspace.arena.reserve(executable.arena_bytes());
  const kernels::FlushDenormals flush;
  Frame frame = executable.frame();
  for (size_t i = 0; i < setup.size(); ++i) {
    setup[i].run(frame);
    if (frame.fault) return executable.describe_fault(executable.plan_.setup[i], *frame.fault);
  }
  return executable;
}

Address Executable::address_of(const compile::Access& access) const {
  const compile::Buffer& buffer = plan_.buffers[access.buffer];
  const int64_t within = access.offset * static_cast<int64_t>(size_of(compile::stored_as(access.dtype)));
  if (buffer.home == compile::Home::kArena) return {Region::kArena, buffer.offset + within};
  if (buffer.home == compile::Home::kConstant) return {Region::kConstants, buffer.offset + within};
  const size_t states = workspace_->state.layout().size();
  const auto index = static_cast<size_t>(buffer.state);
  return {index < states ? Region::kState : Region::kAnchors,
          workspace_->state.offset_of(index % states) + within};
}

std::vector<BoundCall> Executable::bind_all(const std::vector<compile::Instruction>& instructions) {
  const auto addresses = [&](const std::vector<compile::Access>& accesses) {
    std::vector<Address> result;
    result.reserve(accesses.size());
    for (const compile::Access& access : accesses) result.push_back(address_of(access));
    return result;
  };
  std::vector<BoundCall> calls;
  for (const compile::Instruction& one : instructions) {
    calls.push_back(bind_instruction(*workspace_->loops, one, addresses(one.inputs), addresses(one.outputs)));
    const int64_t floats =
        calls.back().scratch.own_start(workspace_->threads ? workspace_->threads->count() : 1);
    scratch_bytes_ = std::max(scratch_bytes_, floats * static_cast<int64_t>(sizeof(float)));
  }
  return calls;
}

Frame Executable::frame() const {
  const Workspace& shared = *workspace_;
  return {.regions = {shared.arena.data(), constants_.data(), shared.state.data(), shared.anchors.data()},
          .scratch = reinterpret_cast<float*>(shared.arena.data() + plan_.arena_bytes),
          .threads = shared.threads.get(),
          .optimizer = &shared.optimizer,
          .random = shared.random};
}

Status Executable::run(std::span<const TensorView> data, std::span<const TensorView> targets,
                       std::span<double> seconds) {
  using Clock = std::chrono::steady_clock;
  workspace_->arena.reserve(arena_bytes());  // a later plan may have failed to grow it, and lost it
  const kernels::FlushDenormals flush;
  Frame running = frame();
  for (const compile::PlanInput& input : plan_.inputs) {
    const auto index = static_cast<size_t>(input.index);
    const TensorView& given = index < data.size() ? data[index] : targets[index - data.size()];
    convert_elements(given.data, given.dtype, running.at(address_of(input.access)),
                     compile::stored_as(input.access.dtype), static_cast<size_t>(given.size()));
  }
  for (size_t i = 0; i < calls_.size(); ++i) {
    const Clock::time_point start = seconds.empty() ? Clock::time_point() : Clock::now();
    calls_[i].run(running);
    if (running.fault) return describe_fault(plan_.steps[i], *running.fault);
    if (!seconds.empty()) seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return {};
}

TensorView Executable::outcome(const compile::PlanOutcome& outcome) const {
  return {compile::stored_as(outcome.access.dtype), outcome.access.shape,
          frame().at(address_of(outcome.access))};
}

Error Executable::describe_fault(const compile::Instruction& instruction,
                                 const kernels::BadPlace& fault) const {
  std::vector<std::string> sources;
  for (const compile::PlanInput& input : plan_.inputs) {
    const bool feeds_it = ((instruction.places_from >> std::min(input.index, 63)) & 1U) != 0;
    if (feeds_it && input.access.dtype == graph::kInt) sources.push_back(quote(input.name));
  }
  return invalid(sources.empty() ? "the model computes" : text(join(sources, " or "), " has"), " the index ",
                 fault.place, ", outside the range 0 to ", fault.bound - 1, " of ",
                 quote(plan_.origins[instruction.origin]));
}

}  // namespace redpoll::runtime
