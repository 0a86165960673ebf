#include "base/options.h"

#include "support/expect.h"

namespace redpoll {
namespace {

enum class Flavour : uint8_t { kPlain, kSalted };
constexpr auto choice_names(Flavour) { return std::array{"plain", "salted"}; }

struct Recipe {
  int64_t count = 1;
  std::optional<double> share;
  Flavour flavour = Flavour::kPlain;
  bool is_coarse = false;
  Duration wait = std::chrono::seconds(90);
};

OptionList options_of(Recipe& recipe) {
  return {{"count", IntegerField{&recipe.count, 1, 10}},
          {"share", NumberField{&recipe.share, kBelowOne}},
          {"flavour", ChoiceField(&recipe.flavour)},
          {"coarse", FlagField{&recipe.is_coarse}, Condition{"flavour", {"salted"}}},
          {"wait", DurationField{&recipe.wait}}};
}

Status read_recipe(Recipe& recipe, std::string_view json) {
  return read_options(options_of(recipe), must(parse_json(json)));
}

TEST(Options, AreWrittenOnlyWithAValueAndAnEffect) {
  Recipe recipe;
  EXPECT_EQ(to_json(write_options(options_of(recipe))), R"({"count":1,"flavour":"plain","wait":"90s"})");
  const std::string json = R"({"count":3,"share":0.25,"flavour":"salted","coarse":true,"wait":"2h"})";
  must(read_recipe(recipe, json));
  EXPECT_EQ(recipe.flavour, Flavour::kSalted);
  EXPECT_EQ(recipe.wait, std::chrono::hours(2));
  must(read_recipe(recipe, R"({"count": null})"));
  EXPECT_EQ(to_json(write_options(options_of(recipe))), json);
}

TEST(Options, NameWhatIsWrong) {
  for (const auto& [json, message] : std::vector<std::pair<const char*, const char*>>{
           {R"({"cuont": 1})", "unknown option 'cuont'; did you mean 'count'?"},
           {R"({"zebra": null})", "there are count, share"},
           {R"({"count": 11})", "count must be at most 10, but is 11"},
           {R"({"count": 1.5})", "count must be a whole number"},
           {R"({"share": 1})", "share must be below 1"},
           {R"({"flavour": "sweet"})", "must be 'plain' or 'salted'"},
           {R"({"coarse": "true"})", "coarse must be true or false"},
           {R"({"wait": 5})", "a time with its unit"},
           {"[]", "must be a table"}}) {
    Recipe recipe;
    EXPECT_TRUE(fails_with(read_recipe(recipe, json), {message}));
  }
}

}  // namespace
}  // namespace redpoll
