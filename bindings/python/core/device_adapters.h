// The app's Python objects as the SDK's components, and the values that pass between the two. Everything here
// needs the GIL; the components that it makes take it for themselves.
#pragma once

#include <memory>
#include <vector>

#include "device/components/registry.h"
#include "interpreter.h"

namespace redpoll::python {

struct SharedComponent {
  std::shared_ptr<sdk::Component> component;
};

struct SharedDataset {
  std::shared_ptr<sdk::Dataset> dataset;
};

std::shared_ptr<sdk::Component> adapt(nb::handle object, sdk::Role role);
/// The app's own object, or a `SharedComponent` if it is built in.
nb::object to_python(const std::shared_ptr<sdk::Component>& component);
sdk::Factory adapt_factory(nb::handle factory);

/// From `SharedComponent`s, which must have that role.
template <class Played>
std::vector<std::shared_ptr<Played>> components_in(nb::handle list) {
  std::vector<std::shared_ptr<Played>> components;
  for (const nb::handle item : list) {
    const auto& component = nb::cast<const SharedComponent&>(item).component;
    if (component->role() != Played::kRole)
      throw nb::type_error("a component is in the place of another kind");
    components.push_back(std::static_pointer_cast<Played>(component));
  }
  return components;
}

/// Asks the data source in the bridge's context.
std::shared_ptr<sdk::DataSource> bridged_source();
/// Of the package's `Examples`, read in place.
SharedDataset dataset_of_arrays(nb::handle examples);
/// `read(rows)` gives the `Examples` in those rows; `first` are some, for their layout.
SharedDataset dataset_of_rows(int64_t size, nb::handle first, nb::handle read);
/// Of the package's `Stream`.
SharedDataset dataset_of_stream(nb::handle stream);

/// With `arguments`, each "@name" becomes its component.
nb::object to_python(const Tree& tree, const sdk::Arguments* arguments = nullptr);
/// From plain values, which the package has checked.
Tree tree_from(nb::handle value);
/// A tuple of the kind, weights, buffers, data and meta.
nb::tuple to_python(sdk::Dxo dxo);
sdk::Dxo dxo_from(nb::handle parts);
/// A tuple of two lists of arrays.
nb::tuple to_python(Batch batch);
Batch batch_from(nb::handle parts);

}  // namespace redpoll::python
