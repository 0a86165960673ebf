// redpoll/base.h: bytes, tensors, values and the abort signal.
#include <algorithm>

#include "base/utf8.h"
#include "device/capi/handles.h"
#include "device/formats/pte/ptd.h"
#include "device/formats/safetensors.h"
#include "device/formats/sniff.h"

namespace redpoll::capi {

static_assert(REDPOLL_FLOAT32 == int(DType::kFloat32) && REDPOLL_FLOAT64 == int(DType::kFloat64) &&
              REDPOLL_FLOAT16 == int(DType::kFloat16) && REDPOLL_BFLOAT16 == int(DType::kBFloat16) &&
              REDPOLL_INT64 == int(DType::kInt64) && REDPOLL_INT32 == int(DType::kInt32) &&
              REDPOLL_INT16 == int(DType::kInt16) && REDPOLL_INT8 == int(DType::kInt8) &&
              REDPOLL_UINT8 == int(DType::kUInt8) && REDPOLL_BOOL == int(DType::kBool));

namespace {

Result<ShapeView> shape_of(const redpoll_tensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > static_cast<int32_t>(kMaxRank)) {
    return invalid("the rank is ", tensor.rank, ", but must be from 0 to ", kMaxRank);
  }
  const ShapeView shape = RP_TRY(array_of(tensor.shape, tensor.rank, "shape"));
  RP_TRY(checked_element_count(shape));
  return shape;
}

Error no_tensor(std::string_view name) {
  return {ErrorKind::kNotFound, text("there is no tensor ", quote(name))};
}

Status put(redpoll_value* handle, const char* key, Tree value) {
  Tree& table = *inner(handle);
  if (table.as<Tree::Table>() == nullptr)
    return invalid("cannot set ", quote(key), " in a value that is not a table");
  table[key] = std::move(value);
  return {};
}

template <class T>
const T* held(const redpoll_value* value) {
  return value == nullptr ? nullptr : inner(value)->as<T>();
}

}  // namespace

Result<TensorView> view_of(const redpoll_tensor& tensor) {
  if (tensor.dtype < 0 || tensor.dtype > REDPOLL_BOOL)
    return invalid(tensor.dtype, " is not a redpoll_dtype");
  const TensorView view{static_cast<DType>(tensor.dtype), RP_TRY(shape_of(tensor)), tensor.data};
  if (view.data == nullptr && view.size() > 0) return invalid("data is null, but the shape is ", view.shape);
  if (reinterpret_cast<uintptr_t>(view.data) % size_of(view.dtype) != 0) {
    return invalid("data is not aligned for ", view.dtype);
  }
  return view;
}

Status view_all(const redpoll_tensor* tensors, size_t count, std::string_view name,
                std::vector<TensorView>& views) {
  views.clear();
  for (const redpoll_tensor& tensor : RP_TRY(array_of(tensors, count, name))) {
    views.push_back(RP_TRY(view_of(tensor).within(name, "[", views.size(), "]")));
  }
  return {};
}

Result<bool> means_pixels(uint32_t flags) {
  if (flags > REDPOLL_PIXELS) return unsupported("flags is ", flags, ", but only REDPOLL_PIXELS is known");
  return flags == REDPOLL_PIXELS;
}

Status read_json_options(const OptionList& options, const char* json) {
  if (json == nullptr) return {};
  std::vector<std::string> before;
  for (const Option& option : options) before.push_back(to_json(field_value(option.field)));
  const Tree given = RP_TRY(parse_json(json).within("json"));
  RP_TRY(read_options(options, given));
  for (const auto& [name, value] : *given.as<Tree::Table>()) {
    // JSON libraries write NaN and a missing string as null, which must not pass for "no demand".
    if (value.as<std::monostate>() != nullptr) return invalid(name, " cannot be null; leave it out instead");
  }
  for (size_t i = 0; i < options.size(); ++i) {
    const Option& option = options[i];
    if (!has_effect(option, options) && to_json(field_value(option.field)) != before[i])
      return invalid(option.name, " has no effect unless ", option.condition->option, " is ",
                     join(option.condition->values, " or "));
  }
  return {};
}

redpoll_tensor lend(const Tensor& tensor) {
  return {static_cast<redpoll_dtype>(tensor.dtype()), static_cast<int32_t>(tensor.shape().size()),
          tensor.shape().data(), tensor.bytes().data()};
}

}  // namespace redpoll::capi

using namespace redpoll;
using namespace redpoll::capi;

const void* redpoll_bytes_data(const redpoll_bytes* bytes) { return bytes ? inner(bytes)->data() : nullptr; }

size_t redpoll_bytes_size(const redpoll_bytes* bytes) { return bytes ? inner(bytes)->size() : 0; }

redpoll_status redpoll_bytes_append(redpoll_bytes* bytes, const void* data, size_t size) {
  return guard(RP_NEEDS(bytes), [&]() -> Status {
    append_bytes(*inner(bytes), RP_TRY(bytes_at(data, size)));
    return {};
  });
}

void redpoll_bytes_free(redpoll_bytes* bytes) { delete inner(bytes); }

int64_t redpoll_tensor_size(const redpoll_tensor* tensor) {
  int64_t size = 0;
  guard(RP_NEEDS(tensor), [&]() -> Status {
    size = element_count(RP_TRY(shape_of(*tensor)));
    return {};
  });
  return size;
}

redpoll_status redpoll_tensors_create(redpoll_tensors** out) {
  return make(RP_NEEDS(out), out, []() -> Result<NamedTensors> { return NamedTensors(); });
}

redpoll_status redpoll_tensors_from_bytes(const void* data, size_t size, redpoll_tensors** out) {
  return make(RP_NEEDS(data, out), out, [&]() -> Result<NamedTensors> {
    const ByteView bytes = RP_TRY(bytes_at(data, size));
    return format_of(bytes) == "ptd" ? read_ptd(bytes) : read_safetensors(bytes);
  });
}

redpoll_status redpoll_tensors_to_bytes(const redpoll_tensors* tensors, redpoll_bytes** out) {
  return make(RP_NEEDS(tensors, out), out,
              [&]() -> Result<Bytes> { return write_safetensors(*inner(tensors)); });
}

void redpoll_tensors_free(redpoll_tensors* tensors) { delete inner(tensors); }

size_t redpoll_tensors_count(const redpoll_tensors* tensors) { return tensors ? inner(tensors)->size() : 0; }

const char* redpoll_tensors_name(const redpoll_tensors* tensors, size_t index) {
  return index < redpoll_tensors_count(tensors) ? (*inner(tensors))[index].name.c_str() : nullptr;
}

redpoll_status redpoll_tensors_get(const redpoll_tensors* tensors, size_t index, redpoll_tensor* tensor) {
  return guard(RP_NEEDS(tensors, tensor), [&]() -> Status {
    const NamedTensors& all = *inner(tensors);
    if (index >= all.size()) return invalid("there is no tensor ", index, " in a list of ", all.size());
    *tensor = lend(all[index].tensor);
    return {};
  });
}

redpoll_status redpoll_tensors_find(const redpoll_tensors* tensors, const char* name,
                                    redpoll_tensor* tensor) {
  return guard(RP_NEEDS(tensors, name, tensor), [&]() -> Status {
    const Tensor* found = find_tensor(*inner(tensors), name);
    if (found == nullptr) return no_tensor(name);
    *tensor = lend(*found);
    return {};
  });
}

void* redpoll_tensors_edit(redpoll_tensors* tensors, size_t index) {
  return index < redpoll_tensors_count(tensors) ? (*inner(tensors))[index].tensor.bytes().data() : nullptr;
}

redpoll_status redpoll_tensors_set(redpoll_tensors* tensors, const char* name, const redpoll_tensor* tensor) {
  return guard(RP_NEEDS(tensors, name, tensor), [&]() -> Status {
    RP_TRY(check_utf8(name, "a tensor's name"));
    Tensor copy(RP_TRY(view_of(*tensor).within(quote(name))));
    NamedTensors& all = *inner(tensors);
    const auto found = std::ranges::find(all, name, &NamedTensor::name);
    if (found == all.end()) {
      all.push_back({name, std::move(copy)});
    } else {
      found->tensor = std::move(copy);
    }
    return {};
  });
}

redpoll_status redpoll_tensors_remove(redpoll_tensors* tensors, const char* name) {
  return guard(RP_NEEDS(tensors, name), [&]() -> Status {
    NamedTensors& all = *inner(tensors);
    const auto found = std::ranges::find(all, name, &NamedTensor::name);
    if (found == all.end()) return no_tensor(name);
    all.erase(found);
    return {};
  });
}

const redpoll_value* redpoll_value_find(const redpoll_value* table, const char* key) {
  return table && key ? outer(inner(table)->find(key)) : nullptr;
}

size_t redpoll_value_count(const redpoll_value* value) {
  if (const auto* list = held<Tree::List>(value)) return list->size();
  const auto* table = held<Tree::Table>(value);
  return table ? table->size() : 0;
}

const redpoll_value* redpoll_value_item(const redpoll_value* value, size_t index) {
  if (index >= redpoll_value_count(value)) return nullptr;
  const auto* list = held<Tree::List>(value);
  return outer(list ? &(*list)[index] : &(*held<Tree::Table>(value))[index].second);
}

const char* redpoll_value_key(const redpoll_value* table, size_t index) {
  const auto* entries = held<Tree::Table>(table);
  return entries && index < entries->size() ? (*entries)[index].first.c_str() : nullptr;
}

double redpoll_value_number(const redpoll_value* value, double otherwise) {
  return value ? inner(value)->number().value_or(otherwise) : otherwise;
}

int64_t redpoll_value_integer(const redpoll_value* value, int64_t otherwise) {
  return held<int64_t>(value) ? *held<int64_t>(value) : otherwise;
}

bool redpoll_value_bool(const redpoll_value* value, bool otherwise) {
  return held<bool>(value) ? *held<bool>(value) : otherwise;
}

const char* redpoll_value_text(const redpoll_value* value, const char* otherwise) {
  return held<std::string>(value) ? held<std::string>(value)->c_str() : otherwise;
}

redpoll_status redpoll_value_to_json(const redpoll_value* value, redpoll_bytes** out) {
  return make(RP_NEEDS(value, out), out, [&]() -> Result<Bytes> {
    const std::string json = to_json(*inner(value)) + '\0';
    const ByteView bytes = bytes_of(json);
    return Bytes(bytes.begin(), bytes.end());
  });
}

redpoll_status redpoll_value_set_number(redpoll_value* table, const char* key, double number) {
  return guard(RP_NEEDS(table, key), [&] { return put(table, key, number); });
}

redpoll_status redpoll_value_set_integer(redpoll_value* table, const char* key, int64_t integer) {
  return guard(RP_NEEDS(table, key), [&] { return put(table, key, integer); });
}

redpoll_status redpoll_value_set_text(redpoll_value* table, const char* key, const char* text) {
  return guard(RP_NEEDS(table, key, text), [&] { return put(table, key, text); });
}

redpoll_status redpoll_value_set_json(redpoll_value* table, const char* key, const char* json) {
  return guard(RP_NEEDS(table, key, json),
               [&]() -> Status { return put(table, key, RP_TRY(parse_json(json))); });
}

redpoll_status redpoll_abort_create(const redpoll_abort* parent, redpoll_abort** out) {
  return make(RP_NEEDS(out), out, [&]() -> Result<redpoll_abort> {
    return redpoll_abort{sdk::make_child_signal(parent ? parent->signal : nullptr)};
  });
}

void redpoll_abort_trigger(redpoll_abort* signal) {
  if (signal != nullptr) signal->signal->trigger();
}

bool redpoll_abort_triggered(const redpoll_abort* signal) { return signal && signal->signal->triggered(); }

void redpoll_abort_free(redpoll_abort* signal) { delete signal; }
