#pragma once

#include <string>

#include "coordinator/job/node.hpp"
#include "coordinator/job/schema.hpp"

namespace baton::job {

/// Checks a value of type file, folder, new_folder, model, data_set or function against the disk, and makes
/// its path absolute. A hub id comes back unchanged. Throws a Refusal.
std::string resolve_path(Type type, const std::string& text, const Source& source);

}  // namespace baton::job
