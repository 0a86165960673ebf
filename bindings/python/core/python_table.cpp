#include "python_table.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "borrowed_array.h"
#include "host/readers/tables/cell_storage.h"
#include "host/readers/tables/table_files.h"

namespace redpoll::python {
namespace {

/// Runs `work` with the GIL, and gives its exception as an error.
template <class Work>
auto with_gil(const Work& work) -> Result<decltype(work())> {
  const HeldGil held;
  try {
    return work();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) return Error{ErrorKind::kCancelled, "interrupted"};
    const std::string message = nb::str(error.value()).c_str();
    return invalid(message.empty() ? nb::inst_name(error.value()).c_str() : message);
  } catch (const std::exception& error) {
    return invalid(error.what());
  } catch (...) {
    park_thread();
  }
}

/// The package's `Column`, whose objects it keeps alive.
class HeldColumn {
 public:
  explicit HeldColumn(nb::handle column) : objects_(column.attr("cells")) {
    if (!nb::isinstance<nb::list>(objects_)) {
      if (!array_.borrow(objects_)) throw nb::value_error("a column cannot be read in place");
      made_.values = array_.view();
    }
    made_.is_time = nb::cast<bool>(column.attr("is_time"));
    made_.is_categorical = nb::cast<bool>(column.attr("is_categorical"));
    made_.has_images = nb::cast<bool>(column.attr("has_images"));
    made_.class_names = nb::cast<std::vector<std::string>>(column.attr("class_names"));
    if (made_.values) return;
    plain_cell_ = nb::module_::import_("redpoll._columns").attr("plain_cell");
    cells_.reserve(nb::len(objects_));
    for (const nb::handle object : nb::borrow<nb::list>(objects_)) cells_.push_back(read_object(object));
    made_.cells = cells_;
  }

  const TableColumn& made() const { return made_; }
  size_t size() const { return nb::len(objects_); }

 private:
  Cell read_object(nb::handle object) {
    if (const std::optional<Cell> cell = cell_in(object)) return *cell;
    const nb::object plain = plain_cell_(object);
    if (PyUnicode_Check(plain.ptr())) kept_.append(plain);
    if (PyTuple_CheckExact(plain.ptr())) return Unusable{"list"};
    if (const std::optional<Cell> cell = cell_in(plain)) return *cell;
    const nb::str type = nb::inst_name(PyList_Check(plain.ptr()) ? nb::handle(plain) : object);
    kept_.append(type);
    return Unusable{type.c_str()};
  }

  // A text points into the object.
  std::optional<Cell> cell_in(nb::handle object) {
    if (object.is_none()) return Cell();
    if (object.ptr() == Py_Ellipsis) return Absent();
    if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
    if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
    if (int64_t integer = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, integer)) return integer;
    if (PyList_Check(object.ptr())) return ids_in(nb::borrow<nb::list>(object));
    if (made_.has_images && PyBytes_Check(object.ptr()))
      return as_text(view_of(nb::borrow<nb::bytes>(object)));
    if (!PyUnicode_Check(object.ptr())) return std::nullopt;
    Py_ssize_t size = 0;
    if (const char* characters = PyUnicode_AsUTF8AndSize(object.ptr(), &size))
      return std::string_view(characters, static_cast<size_t>(size));
    PyErr_Clear();
    return Unusable{"str with a lone surrogate"};
  }

  std::optional<Cell> ids_in(const nb::list& items) {
    if (items.size() == 0) return TokenIds();
    if (!PyLong_Check(items[0].ptr())) return std::nullopt;
    const std::span ids = ids_.allocate(items.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      const nb::handle item = PyList_GetItem(items.ptr(), static_cast<Py_ssize_t>(i));
      if (!PyLong_Check(item.ptr()) || !nb::try_cast(item, ids[i])) return std::nullopt;
    }
    return TokenIds{ids};
  }

  nb::object objects_;
  nb::object plain_cell_;
  nb::list kept_;  // the texts that `plain_cell` made
  BorrowedArray array_;
  std::vector<Cell> cells_;
  CellStorage<int64_t> ids_;
  TableColumn made_;
};

class PythonTable final : public TypedTable {
 public:
  PythonTable(nb::handle table, std::optional<DataFormat> its_format) : columns_(table.attr("columns")) {
    format = its_format;
    names = nb::cast<std::vector<std::string>>(table.attr("names"));
    width = nb::len(columns_);
    index_columns = nb::cast<size_t>(table.attr("index_columns"));
    count = nb::cast<int64_t>(table.attr("length"));
    for (int64_t first = 0; const nb::handle part : table.attr("parts")) {
      const auto name = nb::cast<nb::bytes>(part[0].attr("encode")("utf-8", "backslashreplace"));
      places.parts.push_back({to_string(name), first});
      first += nb::cast<int64_t>(part[1]);
    }
    devices = to_strings(nb::cast<std::vector<nb::bytes>>(table.attr("devices")));
  }

  Result<TableColumn> column(size_t index) const override {
    return with_gil([&] {
      const auto held = share_with_gil<HeldColumn>(nb::object(columns_[nb::int_(index)]));
      if (std::cmp_not_equal(held->size(), count)) throw nb::value_error("the columns differ in length");
      TableColumn made = held->made();
      made.owner = held;
      return made;
    });
  }

 private:
  nb::object columns_;
};

}  // namespace

std::shared_ptr<const TypedTable> table_from(nb::handle table, std::optional<DataFormat> format) {
  return share_with_gil<PythonTable>(table, format);
}

bool is_table(nb::handle object) { return nb::hasattr(object, "index_columns"); }

void lend_parquet_reader() {
  set_parquet_opener([](const std::vector<std::string>& paths, const std::string& folder) {
    return with_gil([&] {
      nb::list encoded;
      for (const std::string& path : paths) encoded.append(to_bytes(bytes_of(path)));
      const nb::object open = nb::module_::import_("redpoll._parquet").attr("open_parquet");
      return table_from(open(encoded, to_bytes(bytes_of(folder))), DataFormat::kParquet);
    });
  });
}

}  // namespace redpoll::python
