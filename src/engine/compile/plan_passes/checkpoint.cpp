// Activation checkpointing. The forward pass is cut into segments where few bytes cross, as between a
// transformer's blocks. What a segment saves for the backward pass is dropped, and its instructions run again
// just before that is needed:
//
//   a = f(x); b = g(a); c = h(b) ... da = g'(db, a)   ->   a = f(x); b = g(a); c = h(b) ... t = f(x); da =
//   g'(db, t)
//
// This works on the finished plan and repeats the very same instructions, so no bit of a result changes.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "engine/compile/passes.h"

namespace redpoll::compile {
namespace {

// Where a buffer of the arena is used, by positions in `Plan::steps`.
struct Lifetime {
  std::optional<size_t> first_write;
  size_t last_write = 0;
  size_t last_forward_use = 0;
  size_t last_backward_read = 0;  // 0 if it is not saved
  int64_t read_end = 0;           // in elements, of all reads so far; micro-batches fill a buffer beyond it
  bool is_overwritten = false;    // a write changes what has been read
  bool can_repeat = true;         // running its writers again gives the same content
};

int64_t end_of(const Access& access) {
  int64_t last = access.offset;
  for (size_t axis = 0; axis < access.shape.size(); ++axis)
    last += std::max<int64_t>(0, (access.shape[axis] - 1) * access.strides[axis]);
  return last + 1;
}

struct Segment {
  size_t first = 0;  // its range of positions
  size_t end = 0;
  /// What is saved from its start until the backward pass leaves it. The least of these are freed so soon
  /// that dropping them gains nothing.
  int64_t depth = 0;
};

class Checkpointer {
 public:
  explicit Checkpointer(const Plan& plan)
      : plan_(plan),
        lives_(plan.buffers.size()),
        saved_before_(plan.steps.size() + 1),
        crossing_(plan.steps.size() + 1) {
    find_lifetimes();
    for (size_t id = 0; id < lives_.size(); ++id) {
      const Lifetime& life = lives_[id];
      if (!life.first_write || plan.steps[*life.first_write].is_backward) continue;
      const int64_t bytes = plan.buffers[id].bytes;
      if (life.last_backward_read > 0) saved_before_[*life.first_write + 1] += bytes;
      crossing_[*life.first_write + 1] += bytes;
      crossing_[life.last_forward_use + 1] -= bytes;
    }
    std::partial_sum(saved_before_.begin(), saved_before_.end(), saved_before_.begin());
    std::partial_sum(crossing_.begin(), crossing_.end(), crossing_.begin());
  }

  int64_t saved_bytes() const { return saved_before_.back(); }

  // Each segment saves from half of `bytes` to all, and ends where the least crosses.
  std::vector<Segment> cut(int64_t bytes) const {
    std::vector<Segment> segments;
    const size_t count = plan_.steps.size();
    for (size_t first = 0; first < count; first = segments.back().end) {
      size_t best = first + 1;
      for (size_t end = best; end <= count && saved_before_[end] - saved_before_[first] <= bytes; ++end) {
        if (2 * (saved_before_[best] - saved_before_[first]) < bytes || crossing_[end] <= crossing_[best])
          best = end;
        // The next micro-batch starts afresh.
        if (end < count && plan_.steps[end - 1].is_backward && !plan_.steps[end].is_backward &&
            crossing_[end] <= crossing_[first]) {
          best = end;
          break;
        }
      }
      size_t freed = first;
      for_each_output(first, best,
                      [&](BufferId id) { freed = std::max(freed, lives_[id].last_backward_read); });
      segments.push_back({first, best, saved_before_[freed] - saved_before_[first]});
    }
    return segments;
  }

  // The plan with the segments of more than `depth` recomputed.
  Plan recomputing(const std::vector<Segment>& segments, int64_t depth) const {
    std::vector<const Segment*> dropped_by(lives_.size());
    for (const Segment& segment : segments) {
      if (segment.depth <= depth) continue;
      for_each_output(segment.first, segment.end, [&](BufferId id) {
        const Lifetime& life = lives_[id];
        if (life.can_repeat && life.first_write >= segment.first && life.last_forward_use < segment.end)
          dropped_by[id] = &segment;
      });
    }
    Plan result = plan_;
    result.steps.clear();
    std::map<BufferId, BufferId> repeated;
    for (size_t position = 0; position < plan_.steps.size(); ++position) {
      Instruction step = plan_.steps[position];
      for (Access& input : step.inputs) {
        const Segment* segment = step.is_backward ? dropped_by[input.buffer] : nullptr;
        if (segment == nullptr || position < segment->end) continue;
        if (!repeated.contains(input.buffer)) repeat(*segment, position, dropped_by, repeated, result);
        input.buffer = repeated.at(input.buffer);
      }
      result.steps.push_back(std::move(step));
    }
    // A weight's update must now wait for the repetitions that read it.
    std::ranges::stable_partition(result.steps, [&](const Instruction& step) { return !writes_state(step); });
    schedule(result);
    return result;
  }

 private:
  bool writes_state(const Instruction& step) const {
    return step.outputs[0].buffer < std::ssize(lives_) &&
           plan_.buffers[step.outputs[0].buffer].space == Space::kState;
  }

  void for_each_output(size_t first, size_t end, const auto& visit) const {
    for (const Instruction& step : std::span(plan_.steps).subspan(first, end - first)) {
      if (step.is_backward || writes_state(step)) continue;
      for (const Access& output : step.outputs) visit(output.buffer);
    }
  }

  void find_lifetimes() {
    for (size_t position = 0; position < plan_.steps.size(); ++position) {
      const Instruction& step = plan_.steps[position];
      for (const Access& input : step.inputs) {
        Lifetime& life = lives_[input.buffer];
        life.read_end = std::max(life.read_end, end_of(input));
        (step.is_backward ? life.last_backward_read : life.last_forward_use) = position;
      }
      // A batch norm's new statistics are stored early, and must not bring their whole segment back then.
      if (writes_state(step)) {
        for (const Access& input : step.inputs) lives_[input.buffer].can_repeat &= !step.is<Copy>();
        continue;
      }
      for (const Access& output : step.outputs) {
        Lifetime& life = lives_[output.buffer];
        life.first_write = life.first_write.value_or(position);
        life.last_write = position;
        if (!step.is_backward) life.last_forward_use = position;
        life.is_overwritten |= output.offset < life.read_end;
        if (step.is_backward || life.is_overwritten) life.can_repeat = false;
      }
    }
    for (const PlanInput& input : plan_.inputs) lives_[input.access.buffer].can_repeat = false;
    for (const PlanOutcome& outcome : plan_.outcomes) lives_[outcome.access.buffer].can_repeat = false;
    for (size_t position = 0; position < plan_.steps.size(); ++position) {
      const Instruction& step = plan_.steps[position];
      const auto changes_later = [&](const Access& input) {
        return lives_[input.buffer].last_write >= position && lives_[input.buffer].is_overwritten;
      };
      if (std::ranges::none_of(step.inputs, changes_later)) continue;
      for (const Access& output : step.outputs) lives_[output.buffer].can_repeat = false;
    }
  }

  // Appends those instructions of the segment that the backward pass needs from `position` on.
  void repeat(const Segment& segment, size_t position, const std::vector<const Segment*>& dropped_by,
              std::map<BufferId, BufferId>& repeated, Plan& result) const {
    std::set<BufferId> read;
    const auto is_wanted = [&](const Access& output) {
      return dropped_by[output.buffer] == &segment &&
             (lives_[output.buffer].last_backward_read >= position || read.contains(output.buffer));
    };
    std::vector<size_t> needed;
    for (size_t at = segment.end; at-- > segment.first;) {
      const Instruction& step = plan_.steps[at];
      if (std::ranges::none_of(step.outputs, is_wanted)) continue;
      needed.push_back(at);
      for (const Access& input : step.inputs) read.insert(input.buffer);
    }
    for (auto at = needed.rbegin(); at != needed.rend(); ++at) {
      Instruction& step = result.steps.emplace_back(plan_.steps[*at]);
      step.is_backward = step.is_repeated = true;
      for (Access& input : step.inputs) {
        if (dropped_by[input.buffer] == &segment) input.buffer = repeated.at(input.buffer);
      }
      for (Access& output : step.outputs) {
        // An output that was kept is made again too, and thrown away.
        const auto fresh = static_cast<BufferId>(result.buffers.size());
        const BufferId whole = output.buffer;
        output.buffer =
            dropped_by[whole] == &segment ? repeated.try_emplace(whole, fresh).first->second : fresh;
        if (output.buffer == fresh) result.buffers.push_back(plan_.buffers[whole]);
      }
    }
  }

  const Plan& plan_;
  std::vector<Lifetime> lives_;  // by buffer
  // By position: the bytes that the forward pass has saved before it, and those that it still has to read.
  std::vector<int64_t> saved_before_;
  std::vector<int64_t> crossing_;
};

}  // namespace

Plan checkpoint(Plan plan, int64_t budget) {
  const Checkpointer checkpointer(plan);
  const auto bytes_of = [&](const std::vector<Segment>& segments, int64_t depth) {
    Plan candidate = checkpointer.recomputing(segments, depth);
    return plan_bytes(candidate);
  };
  // Few segments each save much, and many have much crossing between them.
  int64_t least = plan_bytes(plan);
  std::vector<Segment> segments;
  int worse = 0;
  for (int64_t bytes = checkpointer.saved_bytes() / 2; bytes > 0 && worse < 4; bytes = bytes * 2 / 3) {
    std::vector<Segment> tried = checkpointer.cut(bytes);
    const int64_t needs = bytes_of(tried, 0);
    // Until segments are shorter than a micro-batch, they change nothing.
    worse = needs < least ? 0 : worse + int{!segments.empty() || 256 * bytes < checkpointer.saved_bytes()};
    if (needs < least) segments = std::move(tried);
    least = std::min(least, needs);
  }
  if (segments.empty()) return plan;

  // Bisects for the fewest segments that have to be recomputed.
  std::vector<int64_t> depths = map_each(segments, &Segment::depth);
  std::ranges::sort(depths);
  const auto fits = [&](int64_t depth) { return least <= budget && bytes_of(segments, depth) <= budget; };
  int64_t depth = 0;
  for (size_t low = 0, high = depths.size(); low < high;) {
    const size_t middle = (low + high) / 2;
    if (fits(depths[middle])) {
      depth = depths[middle];
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return checkpointer.recomputing(segments, depth);
}

}  // namespace redpoll::compile
