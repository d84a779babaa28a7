#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace baton::fuzz {

using Inputs = std::vector<std::string>;

/// A parser under test. Both functions need the repository's root as the current folder.
struct Target {
  /// Returns whether the input was accepted, and throws if the parser broke a promise.
  bool (*check)(std::string_view input);
  /// Inputs that are accepted.
  Inputs (*seeds)();
};

Target wire_target();
Target job_target();
Target weights_target();
Target target_named(std::string_view name);

void require(bool kept, std::string_view promise);
Inputs split(std::string_view input, char separator);
std::string contents_of(const std::filesystem::path& file);

}  // namespace baton::fuzz
