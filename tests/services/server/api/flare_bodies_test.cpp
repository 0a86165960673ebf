#include <gtest/gtest.h>

#include <charconv>
#include <cmath>

#include "base/random.h"
#include "base/tree.h"
#include "services/http/message.h"
#include "services/server/api/flare/bodies.h"
#include "services/server/api/flare/decimal.h"
#include "support/expect.h"

namespace redpoll::flare {
namespace {

// What becomes of a result for a model with one parameter, `w`, of this shape.
std::string outcome_of(std::string body, bool as_weights, const Shape& shape = {2, 2}, char padding = ' ') {
  Model model;
  model.state.push_back({"w", StateKind::kParameter, true, {"tied"}, Tensor(DType::kFloat32, shape)});
  const UpdateLayout layout = update_layout(model, {});
  const size_t size = body.size();
  body.append(http::kBodyPadding, padding);
  Update update;
  const Result<Report> report = read_result(bytes_of(body).first(size), model, layout, as_weights, update);
  if (!report.ok()) return "malformed";
  if (report->failure) return "failure";
  if (const auto fault = report->fault ? report->fault : find_fault(update, layout)) return fault->detail;
  return to_json(std::vector<double>(update.differences.begin(), update.differences.end()));
}

std::string sized(std::string_view sizes, std::string_view data, std::string_view name = "net.w") {
  return text(R"({"result":{"data":{")", name, R"(":{"data":)", data, R"(,"sizes":)", sizes, "}}}}");
}

std::string nested(std::string_view lists, std::string_view kind = "WEIGHT_DIFF") {
  return text(R"({"result":{"data":{"dict":{"w":)", lists, R"(}},"kind":")", kind, R"("}})");
}

TEST(FlareNumbers, AFloatComesBackExactlyHoweverItIsPrinted) {
  Random random{RandomKey()};
  for (int i = 0; i < 30'000; ++i) {
    const auto number = static_cast<float>(std::ldexp(random.normal(), 4 - i % 29));
    const auto format = i % 7 == 0 ? std::chars_format::scientific : std::chars_format::fixed;
    std::array<char, 80> letters{};
    const char* end =
        i % 3 == 0 ? std::to_chars(letters.begin(), letters.end(), double{number}, format, 22 + i % 10).ptr
                   : std::to_chars(letters.begin(), letters.end(), double{number}, format).ptr;
    ASSERT_EQ(static_cast<float>(number_in({letters.data(), end}).value_or(0)), number) << letters.data();
  }
  EXPECT_NEAR(number_in("0.1234567890123456789e2").value_or(0), 12.3456789, 1e-6);
  for (size_t place = 2; place < 26; ++place) {
    for (const char wrong : {'/', ':', '\xB5'}) {
      std::string token = "0.123456789012345678901234";
      token[place] = wrong;
      EXPECT_FALSE(number_in(token)) << token;
    }
  }
}

TEST(FlareResult, IsReadInEachFormThatClientsSend) {
  for (const std::string& body :
       {sized("[2,2]", "[[1,2.0],[-3,5.0E-1]]"), sized("[2.0, 2.0]", "[ 1 ,\n2,-3,0.5 ]"),
        sized("[2,2]", "[1,2,-3,0.5]", "w"), sized("[2,2]", "[1,2,-3,0.5]", "net\\u002etied")})
    EXPECT_EQ(outcome_of(body, false), "[1.0,2.0,-3.0,0.5]") << body;
  EXPECT_EQ(outcome_of(nested("[[1,2],[-3,1e-400]]"), true), "[1.0,2.0,-3.0,0.0]");
  EXPECT_EQ(outcome_of(nested("4"), true, {}), "[4.0]");
  EXPECT_EQ(outcome_of(sized("[]", "4"), false, {}), "[4.0]");
  EXPECT_EQ(outcome_of(sized("[]", "[4]"), false, {}), "[4.0]");
  EXPECT_EQ(outcome_of(nested("[]"), true, {0, 3}), "[]");
}

TEST(FlareResult, SaysWhatIsWrongWithATensor) {
  for (const std::string word : {"NaN", "Infinity", "-Infinity ", "1e999"})
    EXPECT_EQ(outcome_of(nested("[[0," + word + "],[0,0]]"), true), "'w' is not finite") << word;
  for (const std::string& lists : std::vector<std::string>{
           "[[1,2],[3]]", "[[1,2],3,4]", "[1,[2,3],4]", "[[1,2],[[3],[4]]]", "[[],[1]]", "[[1,null],[3,4]]",
           R"([["1",2],[3,4]])", "{}", std::string(99, '[') + std::string(99, ']')})
    EXPECT_EQ(outcome_of(nested(lists), true), "'w' should be lists of numbers, all equally long and deep")
        << lists;
  EXPECT_EQ(outcome_of(nested("[1,2,3,4]"), true), "'w' should have shape [2, 2], but has [4]");
  EXPECT_EQ(outcome_of(nested("[[1,2,3],[4,5,6]]"), true), "'w' should have shape [2, 2], but has [2, 3]");
  EXPECT_EQ(outcome_of(nested("[[1,2],[3,4]]", "WEIGHTS"), true),
            "the kind should be 'WEIGHT_DIFF', but is 'WEIGHTS'");
  EXPECT_EQ(outcome_of(sized("[4]", "[1,2,3,4]"), false), "'net.w' should have shape [2, 2], but has [4]");
  EXPECT_EQ(outcome_of(sized("[2,2]", "[1,2,3]"), false), "'net.w' has sizes [2, 2], but data of shape [3]");
  EXPECT_EQ(outcome_of(sized("[-2,-2]", "[1,2,3,4]"), false),
            "'net.w' should have sizes, a list of whole numbers");
}

TEST(FlareResult, ThatIsCutShortOrRunsOnIsMalformed) {
  const std::string body = sized("[2,2]", "[[1,2],[3,4]]");
  for (const char padding : {' ', '}', ']', ',', '"', '1'}) {
    for (size_t size = 0; size < body.size(); ++size)
      EXPECT_EQ(outcome_of(body.substr(0, size), false, {2, 2}, padding), "malformed") << size << padding;
  }
  EXPECT_EQ(outcome_of(body + "{}", false), "malformed");
}

}  // namespace
}  // namespace redpoll::flare
