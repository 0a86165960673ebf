#include "engine/runtime/executable.h"

#include <algorithm>
#include <chrono>
#include <mutex>

#include "engine/kernels/dispatch.h"

namespace redpoll::runtime {

Workspace::Workspace(const kernels::Loops& loops, StateStore store)
    : arithmetic{.loops = &loops, .frozen = kernels::frozen_loops_for(loops).front(), .mixed = true},
      state(std::move(store)),
      optimizer(loops, state.trainable_bytes()) {}

Executable::Executable(compile::Plan plan, Workspace& workspace, int threads)
    : plan_(std::move(plan)), workspace_(&workspace), threads_(threads), constants_(plan_.constant_bytes) {
  plan_.steps.shrink_to_fit();
  calls_ = bind_all(plan_.steps);
  find_overwritten_tables();
  for (const compile::ParallelSection& section : plan_.sections) {
    const int64_t branch_bytes = branch_scratch_floats(section) * compile::element_bytes(graph::kFloat);
    scratch_bytes_ = std::max(scratch_bytes_, static_cast<int64_t>(section.branches) * branch_bytes);
  }
  for (const compile::Buffer& buffer : plan_.buffers) {
    if (const Tensor* content = buffer.content.get()) {
      convert_elements(content->bytes().data(), content->dtype(), constants_.data() + buffer.offset,
                       compile::stored_as(content->dtype()), static_cast<size_t>(content->size()));
    }
  }
}

Result<Executable> Executable::create(compile::Plan plan, Workspace& workspace) {
  return set_up(Executable(std::move(plan), workspace));
}

Result<Executable> Executable::set_up(Executable executable) {
  const std::vector<BoundCall> setup = executable.bind_all(executable.plan_.setup);
  executable.workspace_->arena.reserve(executable.arena_bytes());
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
  const int64_t within = access.offset * compile::element_bytes(access.dtype);
  if (buffer.space == compile::Space::kArena) return {Region::kArena, buffer.offset + within};
  if (buffer.space == compile::Space::kConstant) return {Region::kConstants, buffer.offset + within};
  const size_t states = workspace_->state.layout().size();
  const auto index = static_cast<size_t>(buffer.state);
  if (const std::byte* shared = index < states ? workspace_->state.base_address(index) : nullptr)
    return {Region::kBase, static_cast<int64_t>(reinterpret_cast<uintptr_t>(shared)) + within};
  return {index < states ? Region::kState : Region::kReferences,
          workspace_->state.offset_of(index % states) + within};
}

std::vector<BoundCall> Executable::bind_all(const std::vector<compile::Instruction>& instructions) {
  const auto addresses = [&](const std::vector<compile::Access>& accesses) {
    return map_each(accesses, [&](const compile::Access& access) { return address_of(access); });
  };
  std::vector<BoundCall> calls;
  calls.reserve(instructions.size());
  std::vector<std::shared_ptr<const PreparedKernel>> by_id;
  for (const compile::Instruction& one : instructions) {
    if (one.kernel_id >= std::ssize(by_id)) by_id.resize(static_cast<size_t>(one.kernel_id) + 1);
    std::shared_ptr<const PreparedKernel> own;
    std::shared_ptr<const PreparedKernel>& kernel =
        one.kernel_id < 0 ? own : by_id[static_cast<size_t>(one.kernel_id)];
    if (!kernel) {
      PreparedKernel fresh = prepare_kernel(workspace_->arithmetic, one);
      fresh.scratch = fresh.scratch.for_threads(threads_);
      const int64_t floats = fresh.scratch.thread_offset(threads_);
      scratch_bytes_ = std::max(scratch_bytes_, floats * compile::element_bytes(graph::kFloat));
      kernel = std::make_shared<const PreparedKernel>(std::move(fresh));
    }
    calls.push_back({kernel, {addresses(one.inputs), addresses(one.outputs), one.epilogue}});
  }
  return calls;
}

int64_t Executable::branch_scratch_floats(const compile::ParallelSection& section) const {
  int64_t floats = 0;
  for (size_t i = section.first; i < section.end(); ++i)
    floats = std::max<int64_t>(floats, calls_[i].kernel->scratch.thread_offset(1));
  return floats;
}

void Executable::find_overwritten_tables() {
  for (const compile::Instruction& step : plan_.steps) {
    for (const compile::Access& output : step.outputs) {
      const compile::Buffer& buffer = plan_.buffers[output.buffer];
      if (buffer.space != compile::Space::kState) continue;
      if (step.is<graph::Scatter>() && step.epilogue.update && plan_.covers(output)) continue;
      for (Table& table : workspace_->tables) {
        if (table.index == static_cast<size_t>(buffer.state)) overwritten_.push_back(&table);
      }
    }
  }
}

Frame Executable::frame() const {
  Workspace& shared = *workspace_;
  return {.regions = {shared.arena.data(), constants_.data(), shared.state.data(), shared.references.data()},
          .scratch = reinterpret_cast<float*>(shared.arena.data() + plan_.arena_bytes),
          .threads = threads_ > 1 ? shared.threads.get() : nullptr,
          .optimizer = &shared.optimizer,
          .tables = shared.tables,
          .random = shared.random};
}

Status Executable::run(const BatchView& batch, std::span<double> seconds) {
  workspace_->arena.reserve(arena_bytes());  // a later plan may have failed to grow it, and lost it
  const kernels::FlushDenormals flush;
  Frame running = frame();
  for (Table* table : overwritten_) table->touch_all();
  for (const compile::PlanInput& input : plan_.inputs) {
    const TensorView& given = batch[static_cast<size_t>(input.index)];
    convert_elements(given.data, given.dtype, running.at(address_of(input.access)),
                     compile::stored_as(input.access.dtype), static_cast<size_t>(given.size()));
  }
  size_t reached = 0;
  for (const compile::ParallelSection& section : plan_.sections) {
    if (!running.fault) reached = run_steps(reached, section.first, running, seconds);
    if (!running.fault) reached = run_section(section, running, seconds);
  }
  if (!running.fault) reached = run_steps(reached, calls_.size(), running, seconds);
  if (running.fault) return describe_fault(plan_.steps[reached], *running.fault);
  return {};
}

size_t Executable::run_steps(size_t first, size_t end, Frame& frame, std::span<double> seconds) const {
  using Clock = std::chrono::steady_clock;
  for (size_t i = first; i < end; ++i) {
    const Clock::time_point start = seconds.empty() ? Clock::time_point() : Clock::now();
    calls_[i].run(frame);
    if (frame.fault) return i;
    if (!seconds.empty()) seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
  }
  return end;
}

size_t Executable::run_section(const compile::ParallelSection& section, Frame& frame,
                               std::span<double> seconds) const {
  const int64_t scratch_floats = branch_scratch_floats(section);
  Frame alone = frame;
  alone.threads = nullptr;
  std::mutex mutex;
  size_t reached = section.end();
  const auto run_branch = [&](int branch) {
    Frame own = alone;
    own.scratch += branch * scratch_floats;
    const size_t first = section.first + static_cast<size_t>(branch) * section.branch_steps;
    const size_t stop = run_steps(first, first + section.branch_steps, own, seconds);
    if (!own.fault) return;
    const std::lock_guard lock(mutex);
    if (stop < reached) frame.fault = own.fault;
    reached = std::min(reached, stop);
  };
  frame.threads->run(static_cast<int>(section.branches), run_branch);
  for (size_t i = section.first; i < section.end() && !seconds.empty(); ++i)
    seconds[i] /= static_cast<double>(section.branches);
  return reached;
}

TensorView Executable::outcome(const compile::PlanOutcome& outcome) const {
  return {compile::stored_as(outcome.access.dtype), outcome.access.shape,
          frame().at(address_of(outcome.access))};
}

Error Executable::describe_fault(const compile::Instruction& instruction,
                                 const kernels::BadIndex& fault) const {
  std::vector<std::string> sources;
  for (const compile::PlanInput& input : plan_.inputs) {
    const bool feeds_it = ((instruction.index_sources >> std::min(input.index, 63)) & 1U) != 0;
    if (feeds_it && input.access.dtype == graph::kInt) sources.push_back(quote(input.name));
  }
  return invalid(sources.empty() ? "the model computes" : text(join(sources, " or "), " has"), " the index ",
                 fault.index, ", outside the range 0 to ", fault.bound - 1, " of ",
                 quote(plan_.origins[instruction.origin]));
}

}  // namespace redpoll::runtime
