#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "coordinator/job/values.hpp"

namespace baton::job {
namespace {

constexpr const char* kPage = "docs/job-file.md";
constexpr std::string_view kMarker = "<!-- The rest is generated from coordinator/job/schema.cpp. -->\n";

std::string default_text(const Key& key) {
  if (key.fallback == kRequired || key.fallback == kAbsent) {
    return std::string(key.fallback);
  }
  return key.fallback == kUnset ? "unset" : fmt::format("`{}`", key.fallback);
}

std::string_view reader_note(const Key& key) {
  if (key.reader == Reader::any) {
    return "";
  }
  return key.reader == Reader::adamw ? "Built-in trainer, with `adamw`. " : "Built-in trainer. ";
}

std::string tables(const Key& section, const std::string& path) {
  std::string text = fmt::format("\n### {}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n",
                                 path.empty() ? "Top level" : fmt::format("`{}`", path));
  std::string inner;
  for (const Key& key : section.keys) {
    if (key.keys.empty()) {
      text += fmt::format("| `{}` | {} | {} | {}{} |\n", key.name, expectation(key), default_text(key),
                          reader_note(key), key.doc);
    } else {
      inner += tables(key, join_key(path, key.name) + (key.type == Type::list ? "[]" : ""));
    }
  }
  return text + inner;
}

TEST(Reference, TheKeyTablesAreTheSchemas) {
  std::ostringstream read;
  read << std::ifstream(kPage).rdbuf();
  const std::string page = read.str();
  const auto marker = page.find(kMarker);
  ASSERT_NE(marker, std::string::npos) << "Run this test from the repository's root.";

  const std::string wanted = page.substr(0, marker + kMarker.size()) + tables(schema(), "");
  if (std::getenv("BATON_REGENERATE") != nullptr) {
    std::ofstream(kPage) << wanted;
    GTEST_SKIP() << "Rewrote " << kPage;
  }
  EXPECT_EQ(page, wanted) << "Set BATON_REGENERATE=1 to rewrite " << kPage;
}

}  // namespace
}  // namespace baton::job
