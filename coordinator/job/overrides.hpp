#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "coordinator/job/node.hpp"
#include "coordinator/job/problems.hpp"

namespace baton::job {

/// Applies each "dotted.key=YAML" to the file's mapping, in order. Their paths are relative to `base`.
void apply_overrides(Node& root, const std::vector<std::string>& overrides, const std::filesystem::path& base,
                     Problems& problems);

}  // namespace baton::job
