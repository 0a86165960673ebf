#include "engine/lower/environment.h"

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

using namespace graph;

// The same view of another tensor.
Value replay(Value view, Value base, Value new_base) {
  Values links;
  for (; view.id() != base.id(); view = view.input(0)) links.push_back(view);
  for (auto link = links.rbegin(); link != links.rend(); ++link) {
    Values inputs = {new_base};
    if (made_by<Gather>(*link) != nullptr) inputs.push_back(link->input(1));
    new_base = link->graph().add_one(link->node().primitive, inputs);
  }
  return new_base;
}

// What the input of `view` is once `view` holds `value`.
Value write_to_parent(Value view, Value value) {
  const Value parent = view.input(0);
  require(made_by<Broadcast>(view) == nullptr, "cannot write to an expanded tensor");
  if (const auto* part = made_by<Slice>(view)) return overwrite(parent, part->range, value);
  if (const auto* gather_node = made_by<Gather>(view))
    return view.graph().add_one(Scatter{.axis = gather_node->axis, .add = false},
                                {parent, view.input(1), value});
  // As with `x.data`: the elements change, and the gradient flows as if they had not.
  if (made_by<Detach>(view) != nullptr) return with_gradient_of(parent, value);
  // The gradient of a reshape or a permutation is its inverse.
  return differentiate(view.node().primitive, {.inputs = {parent}, .output = view, .gradient = value})
      .value_or(Values())
      .at(0);
}

// What `base` is once `view` of it holds `value`.
Value write_back(Value view, Value base, Value value) {
  for (; view.id() != base.id(); view = view.input(0)) value = write_to_parent(view, value);
  return value;
}

}  // namespace

void Environment::define_view(ValueRef ref, Value view, ValueRef parent) {
  const int32_t base = entries_[parent.index].base >= 0 ? entries_[parent.index].base : parent.index;
  const Datum owner = read({base});
  const Value* base_value = std::get_if<Value>(&owner);
  Value link = view;
  while (base_value != nullptr && link.id() > base_value->id() && link.node().is_selection())
    link = link.input(0);
  entries_[ref.index] =
      base_value != nullptr && link.id() == base_value->id() ? Entry{view, base, *base_value} : Entry{view};
}

Datum Environment::read(ValueRef ref) {
  Entry& entry = entries_[ref.index];
  RP_CHECK(entry.datum.has_value());
  if (entry.base >= 0) {
    const Value current = std::get<Value>(read({entry.base}));
    require(current.type() == entry.base_value.type(),
            "the tensor that this is a view of has changed its shape");
    if (current.id() != entry.base_value.id())
      entry.datum = replay(std::get<Value>(*entry.datum), entry.base_value, current);
    entry.base_value = current;
  }
  return *entry.datum;
}

void Environment::assign(ValueRef ref, Value value) {
  const Datum datum = read(ref);
  const Value* old = std::get_if<Value>(&datum);
  require(old != nullptr, "only a tensor can be changed in place");
  value = broadcast_to(cast(value, old->dtype()), old->shape());
  const Entry& entry = entries_[ref.index];
  if (entry.base >= 0) value = write_back(*old, entry.base_value, value);
  Entry& owner = entries_[entry.base >= 0 ? entry.base : ref.index];
  // A buffer outlives the step, so PyTorch could not train through a write to one either.
  owner.datum = owner.is_state ? detach(value) : value;
}

}  // namespace redpoll::lower
