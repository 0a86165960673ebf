// A model's tokenizer.
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "device/tokenizer/tokenizer.h"

namespace redpoll::python {
namespace {

struct SharedTokenizer {
  std::shared_ptr<const Tokenizer> tokenizer;
};

// They point into the objects.
Result<std::vector<std::string_view>> utf8_of_each(const nb::tuple& texts) {
  std::vector<std::string_view> views;
  for (const nb::handle object : texts) {
    if (!PyUnicode_Check(object.ptr()))
      throw nb::type_error(
          text("text ", views.size(), " is of type ", nb::inst_name(object).c_str(), ", not str").c_str());
    Py_ssize_t size = 0;
    const char* characters = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
    if (characters == nullptr) {
      PyErr_Clear();
      return invalid("text ", views.size(), " has a lone surrogate, which is not Unicode");
    }
    views.emplace_back(characters, static_cast<size_t>(size));
  }
  return views;
}

std::vector<std::vector<int32_t>> encode_each(const SharedTokenizer& shared, const nb::iterable& given) {
  const nb::tuple texts(given);  // which no other thread can change
  const std::vector<std::string_view> views = or_raise(utf8_of_each(texts));
  return or_raise(without_gil([&]() -> Result<std::vector<std::vector<int32_t>>> {
    const TokenTemplate& around = shared.tokenizer->single();
    std::vector<std::vector<int32_t>> lists(views.size());
    std::vector<int32_t> ids;
    for (size_t index = 0; index < views.size(); ++index) {
      ids = around.before;
      RP_TRY(shared.tokenizer->encode(views[index], ids).within("text ", index));
      ids.insert(ids.end(), around.after.begin(), around.after.end());
      lists[index] = ids;
    }
    return lists;
  }));
}

}  // namespace

void bind_tokenizer(nb::module_& module) {
  nb::class_<SharedTokenizer>(module, "Tokenizer")
      .def("__init__",
           [](SharedTokenizer* self, const nb::bytes& json) {
             const std::string_view source = as_text(view_of(json));
             new (self) SharedTokenizer{or_raise(without_gil([&] { return Tokenizer::load(source); }))};
           })
      .def("encode", encode_each)
      .def("decode", [](const SharedTokenizer& shared,
                        const std::vector<int32_t>& ids) { return to_str(shared.tokenizer->decode(ids)); })
      .def("piece",
           [](const SharedTokenizer& shared, int32_t id) { return to_str(shared.tokenizer->piece(id)); })
      .def_prop_ro("size", [](const SharedTokenizer& shared) { return shared.tokenizer->size(); });
}

}  // namespace redpoll::python
