// EXIR archives.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "base/json.h"
#include "bindings.h"
#include "host/interop/exir/exir.h"
#include "numpy_arrays.h"

namespace redpoll::python {
namespace {

using exir::Archive;
using exir::OpsetVersions;
using Self = const Archive&;

Bytes copy_of(const nb::bytes& bytes) { return {view_of(bytes).begin(), view_of(bytes).end()}; }

/// The value of what `work` gives, which runs without the GIL.
template <class Work>
auto run(const Work& work) {
  return or_raise(without_gil(work));
}

nb::list delegates_of(Self self) {
  nb::list all;
  for (const exir::Delegate& delegate : self.delegates) {
    nb::list specs;
    for (const auto& [key, value] : delegate.compile_specs)
      specs.append(nb::make_tuple(to_str(key), to_bytes(value)));
    all.append(nb::make_tuple(to_str(delegate.name), to_str(delegate.backend_id),
                              to_bytes(delegate.processed_bytes), specs, Archive(delegate.original_module)));
  }
  return all;
}

nb::list warnings_of(Self self) {
  nb::list all;
  for (const std::string& warning : self.warnings) all.append(to_str(warning));
  return all;
}

nb::tuple parts_of(Self self, const OpsetVersions& opsets) {
  const exir::Parts parts = without_gil([&] { return exir::serialize(self, opsets); });
  return nb::make_tuple(to_bytes(parts.exported_program), to_bytes(parts.state_dict),
                        to_bytes(parts.constants), to_bytes(parts.example_inputs));
}

nb::tuple example_inputs_of(Self self) {
  SavedTree tree = run([&] { return exir::example_inputs_of(self); });
  return nb::make_tuple(to_str(to_python_json(tree.structure)), to_numpy(std::move(tree.tensors)));
}

Archive with_extra_files(Self self, const exir::ExtraFiles& files) {
  Archive archive = self;
  archive.extra_files = files;
  return archive;
}

void bind_archive(nb::module_& module) {
  nb::class_<Archive>(module, "Archive")
      .def("graph", [](Self self) { return to_bytes(self.parts.exported_program); })
      .def("state_dict", [](Self self) { return to_numpy(run([&] { return exir::state_dict_of(self); })); })
      .def("constants", [](Self self) { return to_numpy(run([&] { return exir::constants_of(self); })); })
      .def("example_inputs", &python::example_inputs_of)
      .def("extra_files", [](Self self) { return self.extra_files; })
      .def("delegates", delegates_of)
      .def("warnings", warnings_of)
      .def("parts", parts_of)
      .def("with_extra_files", with_extra_files)
      .def("with_state_dict",
           [](Self self, const nb::dict& arrays) {
             const NamedTensors tensors = to_tensors(arrays);
             return run([&] { return exir::with_state_dict(self, tensors); });
           })
      .def("model",
           [](Self self) {
             return SharedModel{std::make_shared<const Model>(run([&] { return exir::to_model(self); }))};
           })
      .def("content",
           [](Self self, const OpsetVersions& opsets) {
             return to_bytes(run([&] { return exir::write(self, opsets); }));
           })
      .def("save", [](Self self, const nb::bytes& path, const OpsetVersions& opsets) {
        run([&, file = to_string(path)] { return exir::save(self, file, opsets); });
      });
}

}  // namespace

void bind_exir(nb::module_& module) {
  bind_archive(module);
  module.def("load_archive", [](const nb::bytes& path, const OpsetVersions& expected) {
    return run([&, file = to_string(path)] { return exir::load(file, expected); });
  });
  module.def("read_archive", [](const nb::bytes& content, const OpsetVersions& expected) {
    return run([&, bytes = view_of(content)] { return exir::read(bytes, expected); });
  });
  module.def("archive_of_parts",
             [](const nb::bytes& program, const nb::bytes& state, const nb::bytes& constants,
                const nb::bytes& examples, const OpsetVersions& expected) {
               exir::Parts parts{copy_of(program), copy_of(state), copy_of(constants), copy_of(examples)};
               return run([&] { return exir::deserialize(std::move(parts), expected); });
             });
  module.def("archive_of_model",
             [](const SharedModel& source) { return run([&] { return exir::from_model(*source.model); }); });
}

}  // namespace redpoll::python
