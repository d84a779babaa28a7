#pragma once

#include <gtest/gtest.h>

#include <boost/describe/enum_from_string.hpp>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace baton::scenario {

using Words = std::vector<std::string>;
using Lines = std::vector<std::string>;

/// The scripts in a folder, as parameters of a test that is named after each.
std::vector<std::string> scripts_in(const std::filesystem::path& folder);
std::string test_name(const testing::TestParamInfo<std::string>& script);

/// In a script, a line that starts with "> " is a command, and the indented lines under it are what it must
/// cause. With BATON_REWRITE=1 those lines are written anew, for review.
void check(const std::string& script, const std::function<Lines(const Words&)>& execute);

bool has(const Words& words, std::string_view word);
/// The value in "name=value".
std::string option(const Words& words, const std::string& name, const std::string& otherwise);

template <class Enum>
Enum parse(const std::string& name) {
  Enum value{};
  if (!boost::describe::enum_from_string(name.c_str(), value)) {
    throw std::invalid_argument("the script has the unknown word " + name);
  }
  return value;
}

}  // namespace baton::scenario
