// A model from its flatbuffer, which is untrusted.
#include "device/formats/allowance.h"
#include "device/formats/flatbuffer.h"
#include "device/formats/redpoll/codes.h"
#include "device/formats/redpoll/description.h"

namespace redpoll {
namespace {

// The verifier bounds the tables; this bounds the strings and vectors of numbers, which they may share.
constexpr uint64_t kMaxSharing = 16;

Error too_new(std::string_view what, int code) {
  return unsupported("the file has ", what, " ", code, ", which this release does not know; upgrade Redpoll");
}

template <class Code>
auto meaning_of(Code code, std::string_view what)
    -> Result<typename decltype(meanings_of(code))::value_type> {
  const auto meanings = meanings_of(code);
  if (static_cast<size_t>(code) >= meanings.size()) return too_new(what, static_cast<int>(code));
  return meanings[static_cast<size_t>(code)];
}

class Decoder {
 public:
  explicit Decoder(size_t size) : allowance_(kMaxSharing * size) {}

  Result<Description> decode(const stored::Model& from) {
    Description description;
    Model& model = description.model;
    model.name = RP_TRY(string(from.name()));
    model.training = RP_TRY(read(*from.training()));
    if (from.evaluation() != nullptr) model.evaluation = RP_TRY(read(*from.evaluation()));
    if (from.loss() != nullptr) model.loss = RP_TRY(read(*from.loss()));
    model.other_losses = RP_TRY(all<Program>(from.other_losses()));
    model.state = RP_TRY(all<StateTensor>(from.state()));
    for (const stored::StateTensor* state : tables_of(from.state())) {
      WeightBlock& block = description.blocks.emplace_back();
      block.dtype = RP_TRY(meaning_of(state->dtype(), "element type"));
      block.shape = RP_TRY(numbers(state->shape()));
      block.placement.offset = state->offset();
      if (const auto crc32 = state->base_crc32()) block.placement.base_crc32 = *crc32;
      if (const std::optional<Packing>& packing = model.state[description.blocks.size() - 1].packing)
        block = {DType::kUInt8, {packing->bytes()}, block.placement};
    }
    if (const stored::Base* base = from.base()) {
      description.base = {RP_TRY(string(base->sha256())), base->bytes()};
      RP_TRY(validate(*description.base).within("damaged"));
    }
    StoredDescription data;
    data.classes = RP_TRY(all<std::string>(from.classes()));
    data.mean = RP_TRY(numbers(from.mean()));
    data.deviation = RP_TRY(numbers(from.deviation()));
    for (const stored::MetadataEntry* entry : tables_of(from.metadata())) {
      const std::string key = RP_TRY(string(entry->key()));
      data.metadata[key] = RP_TRY(string(entry->value()));
    }
    RP_TRY(restore_description(std::move(data), model));
    return description;
  }

 private:
  Result<std::string> string(const flatbuffers::String* from) {
    RP_TRY(allowance_.spend(length_of(from)));
    return std::string(view_of(from));
  }

  template <class T>
  Result<std::vector<T>> numbers(const flatbuffers::Vector<T>* from) {
    RP_TRY(allowance_.spend(length_of(from) * sizeof(T)));
    return numbers_of(from);
  }

  template <class Item, class Tables>
  Result<std::vector<Item>> all(const Tables* from) {
    std::vector<Item> items;
    items.reserve(length_of(from));
    for (const auto* table : tables_of(from)) items.push_back(RP_TRY(read(*table)));
    return items;
  }

  Result<std::string> read(const stored::Name& from) { return string(from.text()); }

  Result<Symbol> read(const stored::Symbol& from) {
    return Symbol{RP_TRY(string(from.name())), from.min(), from.max(), from.example()};
  }

  static Result<Size> read(const stored::Size& from) {
    return Size{from.constant(), from.symbol(), from.scale()};
  }

  Result<TensorSpec> read(const stored::TensorSpec& from) {
    const DType dtype = RP_TRY(meaning_of(from.dtype(), "element type"));
    return TensorSpec{dtype, RP_TRY(all<Size>(from.shape()))};
  }

  // The verifier has bounded the depth.
  Result<Argument> content_of(const stored::Argument& from) {
    using Kind = stored::ArgumentKind;
    switch (from.kind()) {
      case Kind::None: return Argument{};
      case Kind::Bool: return Argument{from.integer() != 0};
      case Kind::Integer: return Argument{from.integer()};
      case Kind::Real: return Argument{from.real().value_or(0)};
      case Kind::Text: return Argument{RP_TRY(string(from.text()))};
      case Kind::DType: return Argument{RP_TRY(meaning_of(from.dtype(), "element type"))};
      case Kind::Value: return Argument{ValueRef{from.value()}};
      case Kind::List: {
        Argument::List items;
        for (const stored::Argument* item : tables_of(from.items()))
          items.push_back(RP_TRY(content_of(*item)));
        return Argument{std::move(items)};
      }
    }
    return too_new("argument kind", static_cast<int>(from.kind()));
  }

  Result<NamedArgument> read(const stored::Argument& from) {
    NamedArgument named;
    named.name = RP_TRY(string(from.name()));
    named.argument = RP_TRY(content_of(from));
    return named;
  }

  Result<Operation> read(const stored::Operation& from) {
    Operation operation;
    operation.op = RP_TRY(string(from.op()));
    operation.arguments = RP_TRY(all<NamedArgument>(from.arguments()));
    const std::vector<int32_t> results = RP_TRY(numbers(from.results()));
    for (const int32_t index : results) operation.results.push_back({index});
    operation.module = RP_TRY(string(from.module_()));
    operation.source = RP_TRY(string(from.source()));
    return operation;
  }

  template <class Entry, class Table>
  Result<Entry> input_or_output(const Table& from) {
    Entry entry;
    entry.role = RP_TRY(meaning_of(from.role(), "input or output role"));
    entry.name = RP_TRY(string(from.name()));
    entry.value = {from.value()};
    entry.spec = RP_TRY(read(*from.spec()));
    return entry;
  }

  Result<ProgramInput> read(const stored::Input& from) { return input_or_output<ProgramInput>(from); }

  Result<ProgramOutput> read(const stored::Output& from) { return input_or_output<ProgramOutput>(from); }

  Result<Program> read(const stored::Program& from) {
    Program program;
    program.symbols = RP_TRY(all<Symbol>(from.symbols()));
    program.inputs = RP_TRY(all<ProgramInput>(from.inputs()));
    program.operations = RP_TRY(all<Operation>(from.operations()));
    program.outputs = RP_TRY(all<ProgramOutput>(from.outputs()));
    return program;
  }

  Result<StateTensor> read(const stored::StateTensor& from) {
    StateTensor state;
    state.name = RP_TRY(string(from.name()));
    state.kind = RP_TRY(meaning_of(from.kind(), "tensor kind"));
    state.trainable = from.trainable();
    state.aliases = RP_TRY(all<std::string>(from.aliases()));
    if (const stored::Packing* packing = from.packing()) {
      state.packing = {.type = RP_TRY(meaning_of(packing->type(), "type of frozen weight")),
                       .shape = RP_TRY(numbers(from.shape())),
                       .transposed = packing->transposed(),
                       .centred = packing->centred()};
      RP_TRY(validate(*state.packing).within("damaged: tensor ", quote(state.name)));
    }
    return state;
  }

  Allowance allowance_;
};

}  // namespace

Result<Description> decode_description(ByteView bytes) {
  const auto buffer =
      RP_TRY(Verified<stored::Model>::open(bytes, stored::ModelIdentifier(), "the description"));
  return Decoder(bytes.size()).decode(buffer.root());
}

}  // namespace redpoll
