#include "held_rows.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "borrowed_array.h"

namespace redpoll::python {
namespace {

// A text points into the object.
std::optional<Cell> cell_in(nb::handle object) {
  if (object.is_none()) return Cell();
  if (object.ptr() == Py_Ellipsis) return Absent();
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (int64_t integer = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, integer)) return integer;
  if (!PyUnicode_Check(object.ptr())) return std::nullopt;
  Py_ssize_t size = 0;
  if (const char* characters = PyUnicode_AsUTF8AndSize(object.ptr(), &size))
    return std::string_view(characters, static_cast<size_t>(size));
  PyErr_Clear();
  return Unusable{"str with a lone surrogate"};
}

}  // namespace

HeldRows::HeldRows(nb::handle table, nb::handle plain_cell) {
  const auto columns = nb::cast<nb::list>(table.attr("columns"));
  rows_.names = nb::cast<std::vector<std::string>>(table.attr("names"));
  rows_.count = nb::cast<int64_t>(table.attr("length"));
  const size_t width = columns.size();
  const auto length = static_cast<size_t>(rows_.count);
  rows_.cells.resize(length * width);
  for (size_t column = 0; column < width; ++column) {
    const nb::object cells = columns[column].attr("cells");
    if (nb::len(cells) != length) throw nb::value_error("the columns differ in length");
    if (!nb::isinstance<nb::list>(cells)) {
      read_array(column, width, cells, nb::cast<bool>(columns[column].attr("is_time")));
      continue;
    }
    kept_.append(cells);
    size_t row = 0;
    for (const nb::handle object : nb::borrow<nb::list>(cells))
      rows_.cells[row++ * width + column] = read_object(object, plain_cell);
  }
}

void HeldRows::read_array(size_t column, size_t width, nb::handle array, bool is_time) {
  BorrowedArray borrowed;
  if (!borrowed.borrow(array)) throw nb::value_error("a column cannot be read in place");
  const TensorView view = borrowed.view();
  const auto fill = [&](const auto& values, const auto& as_cell) {
    for (size_t row = 0; row < values.size(); ++row) rows_.cells[row * width + column] = as_cell(values[row]);
  };
  if (view.dtype == DType::kBool) {
    fill(std::span(static_cast<const uint8_t*>(view.data), static_cast<size_t>(view.size())),
         [](uint8_t flag) { return flag != 0; });
  } else if (view.dtype == DType::kInt64) {
    fill(view.as<int64_t>(), std::identity());
  } else {
    fill(view.as<double>(), [&](double number) { return is_time ? Cell(Instant{number}) : Cell(number); });
  }
}

Cell HeldRows::read_object(nb::handle object, nb::handle plain_cell) {
  if (const std::optional<Cell> cell = cell_in(object)) return *cell;
  const nb::object plain = plain_cell(object);
  kept_.append(plain);
  return cell_in(plain).value_or(Unusable{Py_TYPE(object.ptr())->tp_name});
}

}  // namespace redpoll::python
