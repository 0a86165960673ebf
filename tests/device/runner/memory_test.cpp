// Counts this program's heap, by replacing its allocation functions.
#include "device/task/memory.h"

#include <malloc.h>

#include <cstdlib>
#include <new>

#include "base/scratch_folder.h"
#include "device/runner/fakes.h"
#include "device/update/masking.h"
#include "device/update/ring.h"

namespace {

int64_t heap = 0;
int64_t peak = 0;

void* counted(void* block) {
  if (block == nullptr) throw std::bad_alloc();
  heap += static_cast<int64_t>(malloc_usable_size(block));
  peak = std::max(peak, heap);
  return block;
}

void release(void* block) {
  heap -= static_cast<int64_t>(malloc_usable_size(block));
  std::free(block);
}

}  // namespace

void* operator new(size_t size) { return counted(std::malloc(size)); }
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return operator new(size); }
void* operator new(size_t size, std::align_val_t alignment) {
  return counted(memalign(static_cast<size_t>(alignment), size));
}
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, size_t /*size*/) noexcept { release(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { release(block); }
void operator delete(void* block, size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  release(block);
}

namespace redpoll::sdk {
namespace {

void give_blank_examples(World& world, int64_t count) {
  const auto examples = redpoll::dataset_of(Tensor(DType::kFloat32, example_batch(world.model, count)[0]),
                                            Tensor(DType::kInt64, {count}));
  world.options.data_source = source_of(sdk::dataset_of(examples), nullptr);
  world.keeps_records = false;
}

TEST(DeviceMemory, StaysLevelThroughTenThousandRetriesAndAHundredTasks) {
  World world(builtin("lenet"));
  give_blank_examples(world, 6);
  world.rounds = 100;
  world.log.reserve(20'000);
  std::vector<int64_t> levels;
  levels.reserve(20'000);
  world.on_sleep = [&](Milliseconds) { levels.push_back(heap - static_cast<int64_t>(world.log.capacity())); };
  world.before = [&](const Request& request) -> std::optional<Response> {
    if (!request.path.ends_with("check-in") || std::ssize(levels) >= 100 * world.version) return std::nullopt;
    return reply(protocol::encode(protocol::TaskReply(protocol::Wait{"round_full", "", Milliseconds(5)})));
  };
  EXPECT_EQ(world.run().accepted, 100);
  ASSERT_EQ(levels.size(), 10'000);
  // An allocator may give a block a few more bytes than last time. A leak of a byte for each reply would
  // show.
  EXPECT_LT(std::ranges::max(levels) - std::ranges::min(levels), 8000);
}

// Runs two tasks under a ceiling of just the prediction. Then the ceiling is a byte lower, which makes the
// device recompute if that helps; and a byte below the least that would do, which makes it decline.
void expect_peak_near(const std::function<Result<TaskMemory>(int64_t)>& under, World& world,
                      const char* name) {
  const int64_t predicted = must(under(INT64_MAX)).bytes;
  int64_t least = predicted;
  for (int64_t less = 0; (less = must(under(least - 1)).bytes) < least;) least = less;
  // The world's own storage would count as the device's memory.
  const ScratchFolder folder;
  const Host host{must(folder_storage(folder / "state")), std::shared_ptr<World>(&world, [](World*) {})};
  const auto run = [&] { return must(Runner::create(world.options, host)).run(world); };
  world.options.memory_ceiling = predicted;
  const int64_t before = peak = heap;
  EXPECT_EQ(run().accepted, 2) << name;
  const double ratio = static_cast<double>(peak - before) / static_cast<double>(predicted);
  std::printf("%s: %s\n", name,
              text("peak ", peak - before, ", predicted ", predicted, ", ratio ", ratio).c_str());
  EXPECT_NEAR(ratio, 1, 0.2) << name;

  if (least < predicted) {
    world.version = 0;
    world.options.memory_ceiling = least;
    const int64_t start = peak = heap;
    EXPECT_EQ(run().accepted, 2) << name;
    EXPECT_LT(peak - start, least + least / 5) << name;
  }

  world.version = 0;
  world.options.memory_ceiling = least - 1;
  EXPECT_EQ(run().ending, Ending::kFailed) << name;
  EXPECT_EQ(world.declinations.at(0).reason, "memory") << name;
}

TEST(DeviceMemory, MaskingAndCompressionAreCounted) {
  const MaskingTerms whole{.job_id = "id", .unmasker_key = to_hex(fresh_key()), .threshold = 2};
  MaskingTerms narrow = whole;
  narrow.ring_bits = 14;
  const std::vector<std::pair<const char*, UploadTerms>> cases{
      {"masked", {.masking = whole}},
      {"masked int8", {.compression = Compression::kInt8, .step = 1e-3, .masking = narrow}},
      {"top-k", {.compression = Compression::kTopK, .keep = 0.17}},
      {"fp16", {.compression = Compression::kFloat16}},
      {"int4", {.compression = Compression::kInt4}}};
  for (auto [name, terms] : cases) {
    World world(builtin("mlp"));
    give_blank_examples(world, 4);
    world.local = {1, {4}};
    if (terms.is_masked())
      std::tie(terms.masking.narrow, terms.masking.wide) = ring_sizes(terms, world.layout);
    world.config = Tree::Table{{"upload", must(parse_json(protocol::encode(terms)))}};
    expect_peak_near(
        [&, terms = terms](int64_t ceiling) {
          return task_memory(world.model, world.layout, {}, example_batch(world.model, 4), 1, ceiling, terms);
        },
        world, name);
  }
}

TEST(DeviceMemory, ThePeakIsWithinAFifthOfThePredictionAndTheCeilingIsHeldToIt) {
  const std::vector<std::tuple<const char*, int64_t, Optimizer>> cases{
      {"xor", 4, {}},         {"lenet", 10, {}},
      {"flare_cifar", 4, {}}, {"mlp", 10, {.rule = OptimizerRule::kAdam}},
      {"resnet8", 8, {}},     {"pfl_cnn", 10, {.momentum = 0.9}}};
  for (const auto& [name, batch, optimizer] : cases) {
    World world(builtin(name));
    give_blank_examples(world, 2 * batch - 1);
    world.local = {.batching = {batch}, .optimizer = optimizer};
    const auto under = [&, optimizer = optimizer, batch = batch](int64_t ceiling) {
      return task_memory(world.model, world.layout, optimizer, example_batch(world.model, batch), 2, ceiling);
    };
    expect_peak_near(under, world, name);
  }
}

}  // namespace
}  // namespace redpoll::sdk
