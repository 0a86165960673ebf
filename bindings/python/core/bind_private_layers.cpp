// Devices' private layers, as a simulation leaves them.
#include "bindings.h"
#include "host/simulator/output/private_layers.h"
#include "numpy_arrays.h"

namespace redpoll::python {

void bind_private_layers(nb::module_& module) {
  nb::class_<PrivateLayers>(module, "PrivateLayers")
      .def("ids", [](const PrivateLayers& layers) { return to_strs(layers.ids()); })
      .def("has_spilled", &PrivateLayers::has_spilled)
      .def("read", [](const PrivateLayers& layers,
                      size_t position) { return to_numpy(or_raise(layers.read(position))); })
      .def("take",
           [](PrivateLayers& layers, size_t position) { return to_numpy(or_raise(layers.take(position))); });
}

}  // namespace redpoll::python
