#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "tests/fuzz/targets.hpp"

namespace baton::fuzz {
namespace {

class Parser : public testing::TestWithParam<const char*> {
 protected:
  Target target = target_named(GetParam());
};

TEST_P(Parser, AcceptsEachSeed) {
  for (const std::string& seed : target.seeds()) {
    EXPECT_TRUE(target.check(seed)) << seed;
  }
}

TEST_P(Parser, KeepsItsPromisesWhenSeedsAreSpliced) {
  Inputs seeds = target.seeds();
  std::ranges::sort(seeds);
  std::mt19937_64 random(1);
  int accepted = 0;
  constexpr int kInputs = 1000;
  for (int round = 0; round < kInputs; ++round) {
    std::string input = seeds[random() % seeds.size()];
    const std::string& donor = seeds[random() % seeds.size()];
    const std::size_t from = random() % donor.size();
    const std::string piece = donor.substr(from, random() % 3);
    const std::size_t at = random() % input.size();
    input.replace(at, random() % 3, piece);
    ASSERT_NO_THROW(accepted += target.check(input) ? 1 : 0) << input;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kInputs);
}

TEST_P(Parser, KeepsItsPromisesOnPastFindings) {
  for (const auto& file :
       std::filesystem::directory_iterator(std::string("tests/fuzz/findings/") + GetParam())) {
    EXPECT_NO_THROW(target.check(contents_of(file))) << file;
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Parser, testing::Values("wire", "job", "weights"),
                         [](const auto& info) { return std::string(info.param); });

std::string random_text(std::mt19937_64& random) {
  constexpr std::array kPieces{"a",         " ",         "1",         "0x",        ".",         "-",
                               "e",         "_",         "~",         "null",      "no",        ":",
                               "#",         "'",         "<<",        "&",         "*",         "!",
                               "?",         "%",         "é",         "😀",        R"(\")",     R"(\\)",
                               R"(\n)",     R"(\r)",     R"(\t)",     R"(\u0001)", R"(\u007f)", R"(\u0085)",
                               R"(\u00a0)", R"(\u2028)", R"(\ufeff)", R"(\ufffd)"};
  std::string text;
  for (auto left = random() % 4; left > 0; --left) {
    text += kPieces.at(random() % kPieces.size());
  }
  return text;
}

std::string random_yaml(std::mt19937_64& random, int depth) {
  constexpr std::array kScalars{
      "~", "true", "0", "-1", "1.0", "-0.0", "1e-320", "1.5e300", "9223372036854775807"};
  const auto kind = random() % (depth == 0 ? 2 : 4);
  if (kind < 2) {
    return kind == 0 ? kScalars.at(random() % kScalars.size()) : fmt::format("\"{}\"", random_text(random));
  }
  Inputs items;
  for (auto left = random() % 4; left > 0; --left) {
    const std::string key =
        kind == 2 ? "" : fmt::format("\"{}{}\": ", random_text(random), std::string(left - 1, 'k'));
    items.push_back(key + random_yaml(random, depth - 1));
  }
  return fmt::format(fmt::runtime(kind == 2 ? "[{}]" : "{{{}}}"), fmt::join(items, ", "));
}

TEST(JobYaml, AnyValueLoadsAgainAsItWasWritten) {
  const std::string job = contents_of("configs/quickstart.yaml") + '\0';
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    const std::string setting = fmt::format("model.quantization_config={{a: {}}}", random_yaml(random, 4));
    EXPECT_NO_THROW(EXPECT_TRUE(job_target().check(job + setting)) << setting) << setting;
  }
}

}  // namespace
}  // namespace baton::fuzz
