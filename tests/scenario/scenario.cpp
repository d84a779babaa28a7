#include "tests/scenario/scenario.hpp"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <sstream>

namespace baton::scenario {

std::vector<std::string> scripts_in(const std::filesystem::path& folder) {
  std::vector<std::string> scripts;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    scripts.push_back(entry.path());
  }
  std::ranges::sort(scripts);
  return scripts;
}

std::string test_name(const testing::TestParamInfo<std::string>& script) {
  return std::filesystem::path(script.param).stem();
}

void check(const std::string& script, const std::function<Lines(const Words&)>& execute) {
  std::ifstream file(script);
  std::string expected;
  std::string actual;
  for (std::string line; std::getline(file, line);) {
    expected += line + '\n';
    if (!line.starts_with("  ")) {
      actual += line + '\n';
    }
    if (line.starts_with("> ")) {
      std::istringstream command(line.substr(2));
      for (const std::string& effect : execute({std::istream_iterator<std::string>(command), {}})) {
        actual += "  " + effect + '\n';
      }
    }
  }
  ASSERT_NE(actual.find("\n  "), std::string::npos) << script << " expects nothing";
  if (std::getenv("BATON_REWRITE") != nullptr) {
    std::ofstream(script) << actual;
  } else {
    EXPECT_EQ(actual, expected);
  }
}

bool has(const Words& words, std::string_view word) { return std::ranges::find(words, word) != words.end(); }

std::string option(const Words& words, const std::string& name, const std::string& otherwise) {
  const auto found =
      std::ranges::find_if(words, [&](const auto& word) { return word.starts_with(name + '='); });
  return found == words.end() ? otherwise : found->substr(name.size() + 1);
}

}  // namespace baton::scenario
