#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "coordinator/job/schema.hpp"

namespace baton::job {

/// The candidate that `word` is most likely a slip for, if one is close.
std::optional<std::string_view> nearest(std::string_view word, std::span<const std::string_view> candidates);

/// What is wrong with a name that `section` does not have, and what was probably meant.
std::string explain_unknown_key(std::string_view name, const Key& section);

/// The names of a section's keys, with commas between them.
std::string key_names(const Key& section);

}  // namespace baton::job
