// A model as its flatbuffer.
// Each child is built in a statement of its own: compilers evaluate arguments in different orders, and equal
// models must give equal bytes.
#include "base/overloaded.h"
#include "device/formats/redpoll/codes.h"
#include "device/formats/redpoll/description.h"

namespace redpoll {
namespace {

using flatbuffers::Offset;

template <class Code, class Meaning>
Code code_of(Meaning meaning) {
  constexpr auto kMeanings = meanings_of(Code{});
  static_assert(kMeanings.size() == static_cast<size_t>(Code::MAX) + 1);
  const auto found = std::ranges::find(kMeanings, meaning);
  RP_CHECK(found != kMeanings.end());
  return static_cast<Code>(found - kMeanings.begin());
}

class Encoder {
 public:
  Bytes encode(const Model& model, std::span<const Placement> placements, const std::optional<BaseId>& id) {
    const auto name = string(model.name);
    const auto training = table(model.training);
    const auto evaluation = model.evaluation ? table(*model.evaluation) : 0;
    const auto loss = model.loss ? table(*model.loss) : 0;
    std::vector<Offset<stored::StateTensor>> tensors;
    tensors.reserve(model.state.size());
    for (size_t i = 0; i < model.state.size(); ++i) tensors.push_back(table(model.state[i], placements[i]));
    const auto state = builder_.CreateVector(tensors);
    const StoredDescription data = stored_description(model);
    const auto classes = tables<stored::Name>(data.classes);
    const auto mean = builder_.CreateVector(data.mean);
    const auto deviation = builder_.CreateVector(data.deviation);
    const auto metadata = tables<stored::MetadataEntry>(data.metadata);
    const auto other_losses = tables<stored::Program>(model.other_losses);
    const auto base = id ? stored::CreateBase(builder_, string(id->sha256), id->bytes) : 0;
    stored::FinishModelBuffer(
        builder_, stored::CreateModel(builder_, name, training, evaluation, loss, state, classes, mean,
                                      deviation, metadata, other_losses, base));
    const ByteView bytes = std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
    return {bytes.begin(), bytes.end()};
  }

 private:
  Offset<flatbuffers::String> string(const std::string& content) {
    return content.empty() ? 0 : builder_.CreateString(content);
  }

  template <class Table, class Items>
  Offset<flatbuffers::Vector<Offset<Table>>> tables(const Items& items) {
    std::vector<Offset<Table>> offsets;
    offsets.reserve(items.size());
    for (const auto& item : items) offsets.push_back(table(item));
    return offsets.empty() ? 0 : builder_.CreateVector(offsets);
  }

  Offset<stored::Name> table(const std::string& name) { return stored::CreateName(builder_, string(name)); }

  Offset<stored::MetadataEntry> table(const std::pair<const std::string, std::string>& entry) {
    const auto key = string(entry.first);
    return stored::CreateMetadataEntry(builder_, key, string(entry.second));
  }

  Offset<stored::Symbol> table(const Symbol& symbol) {
    return stored::CreateSymbol(builder_, string(symbol.name), symbol.min, symbol.max, symbol.example);
  }

  Offset<stored::Size> table(const Size& size) {
    return stored::CreateSize(builder_, size.constant, size.symbol, size.scale);
  }

  Offset<stored::TensorSpec> table(const TensorSpec& spec) {
    return stored::CreateTensorSpec(builder_, code_of<stored::DType>(spec.dtype),
                                    tables<stored::Size>(spec.shape));
  }

  Offset<stored::Argument> table(const NamedArgument& named) {
    return table(named.argument, string(named.name));
  }

  Offset<stored::Argument> table(const Argument& argument, Offset<flatbuffers::String> name = 0) {
    using Kind = stored::ArgumentKind;
    const auto* given = std::get_if<std::string>(&argument.value);
    const auto* list = std::get_if<Argument::List>(&argument.value);
    const auto content = given != nullptr ? string(*given) : 0;
    const auto items = list != nullptr ? tables<stored::Argument>(*list) : 0;

    stored::ArgumentBuilder fields(builder_);
    fields.add_name(name);
    fields.add_text(content);
    fields.add_items(items);
    const Overloaded add_content{
        [](std::monostate) { return Kind::None; },
        [](const std::string&) { return Kind::Text; },
        [](const Argument::List&) { return Kind::List; },
        [&](bool flag) {
          fields.add_integer(flag ? 1 : 0);
          return Kind::Bool;
        },
        [&](int64_t number) {
          fields.add_integer(number);
          return Kind::Integer;
        },
        [&](double number) {
          fields.add_real(number);
          return Kind::Real;
        },
        [&](DType dtype) {
          fields.add_dtype(code_of<stored::DType>(dtype));
          return Kind::DType;
        },
        [&](ValueRef value) {
          fields.add_value(value.index);
          return Kind::Value;
        },
    };
    fields.add_kind(std::visit(add_content, argument.value));
    return fields.Finish();
  }

  Offset<stored::Operation> table(const Operation& operation) {
    const auto op = string(operation.op);
    const auto arguments = tables<stored::Argument>(operation.arguments);
    const auto results = builder_.CreateVector<int32_t>(operation.results.size(),
                                                        [&](size_t i) { return operation.results[i].index; });
    const auto module = string(operation.module);
    return stored::CreateOperation(builder_, op, arguments, results, module, string(operation.source));
  }

  Offset<stored::Input> table(const ProgramInput& input) {
    const auto name = string(input.name);
    return stored::CreateInput(builder_, code_of<stored::InputRole>(input.role), name, input.value.index,
                               table(input.spec));
  }

  Offset<stored::Output> table(const ProgramOutput& output) {
    const auto name = string(output.name);
    return stored::CreateOutput(builder_, code_of<stored::OutputRole>(output.role), name, output.value.index,
                                table(output.spec));
  }

  Offset<stored::Program> table(const Program& program) {
    const auto symbols = tables<stored::Symbol>(program.symbols);
    const auto inputs = tables<stored::Input>(program.inputs);
    const auto operations = tables<stored::Operation>(program.operations);
    return stored::CreateProgram(builder_, symbols, inputs, operations,
                                 tables<stored::Output>(program.outputs));
  }

  Offset<stored::StateTensor> table(const StateTensor& state, const Placement& placement) {
    const auto name = string(state.name);
    const auto aliases = tables<stored::Name>(state.aliases);
    const auto shape = builder_.CreateVector(state.shape());
    const std::optional<Packing>& of = state.packing;
    const auto packing = of ? stored::CreatePacking(builder_, code_of<stored::FrozenType>(of->type),
                                                    of->transposed, of->centred)
                            : 0;
    flatbuffers::Optional<uint32_t> crc32;
    if (placement.base_crc32) crc32 = *placement.base_crc32;
    return stored::CreateStateTensor(builder_, name, code_of<stored::StateKind>(state.kind), state.trainable,
                                     aliases, code_of<stored::DType>(state.dtype()), shape, placement.offset,
                                     packing, crc32);
  }

  flatbuffers::FlatBufferBuilder builder_;
};

}  // namespace

Bytes encode_description(const Model& model, std::span<const Placement> placements,
                         const std::optional<BaseId>& base) {
  RP_CHECK(placements.size() == model.state.size());
  return Encoder().encode(model, placements, base);
}

}  // namespace redpoll
