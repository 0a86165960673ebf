#include "engine/lower/environment.h"

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

using namespace graph;

// The same view of another tensor.
Value replay(Value view, Value root, Value new_root) {
  if (view.id() == root.id()) return new_root;
  Values inputs = {replay(view.input(0), root, new_root)};
  if (made_by<Gather>(view) != nullptr) inputs.push_back(view.input(1));
  return view.graph().add_one(view.node().primitive, inputs);
}

// What `root` is once `view` of it holds `value`.
Value write_back(Value view, Value root, Value value) {
  if (view.id() == root.id()) return value;
  const Value parent = view.input(0);
  require(made_by<Broadcast>(view) == nullptr, "cannot write to an expanded tensor");
  if (const auto* part = made_by<Slice>(view)) {
    value = overwrite(parent, part->range, value);
  } else if (const auto* picked = made_by<Gather>(view)) {
    value = view.graph().add_one(Scatter{picked->axis, false}, {parent, view.input(1), value});
  } else if (made_by<Detach>(view) != nullptr) {
    // As with `x.data`: the elements change, and the gradient flows as if they had not.
    value = with_gradient_of(parent, value);
  } else {
    // The gradient of a reshape or a permutation is its inverse.
    value = differentiate(view.node().primitive, {{parent}, view, value, {}}).value_or(Values()).at(0);
  }
  return write_back(parent, root, value);
}

}  // namespace

void Slots::define_view(ValueRef ref, Value view, ValueRef parent) {
  const int32_t root = slots_[parent.index].root >= 0 ? slots_[parent.index].root : parent.index;
  const Datum owner = read({root});
  const Value* root_value = std::get_if<Value>(&owner);
  Value link = view;
  while (root_value != nullptr && link.id() > root_value->id() && link.node().is_pick()) link = link.input(0);
  slots_[ref.index] =
      root_value != nullptr && link.id() == root_value->id() ? Slot{view, root, *root_value} : Slot{view};
}

Datum Slots::read(ValueRef ref) {
  Slot& slot = slots_[ref.index];
  RP_CHECK(slot.datum.has_value());
  if (slot.root >= 0) {
    const Value current = std::get<Value>(read({slot.root}));
    require(current.type() == slot.root_value.type(),
            "the tensor that this is a view of has changed its shape");
    if (current.id() != slot.root_value.id())
      slot.datum = replay(std::get<Value>(*slot.datum), slot.root_value, current);
    slot.root_value = current;
  }
  return *slot.datum;
}

void Slots::assign(ValueRef ref, Value value) {
  const Datum datum = read(ref);
  const Value* old = std::get_if<Value>(&datum);
  require(old != nullptr, "only a tensor can be changed in place");
  value = broadcast_to(cast(value, old->dtype()), old->shape());
  const Slot& slot = slots_[ref.index];
  if (slot.root >= 0) value = write_back(*old, slot.root_value, value);
  Slot& owner = slots_[slot.root >= 0 ? slot.root : ref.index];
  // A buffer outlives the step, so PyTorch could not train through a write to one either.
  owner.datum = owner.is_state ? detach(value) : value;
}

}  // namespace redpoll::lower
