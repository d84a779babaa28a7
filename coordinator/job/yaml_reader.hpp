#pragma once

#include <optional>
#include <string>

#include "coordinator/job/node.hpp"
#include "coordinator/job/problems.hpp"

namespace baton::job {

inline constexpr std::size_t kMaxFileBytes = std::size_t{1} << 20;

/// These three count an alias as a copy of its anchor.
inline constexpr std::size_t kMaxNesting = 32;
inline constexpr std::size_t kMaxNodes = 200'000;
inline constexpr std::size_t kMaxTextBytes = kMaxFileBytes;

/// Reads one YAML document, the value of `key`. Returns nothing if a problem stopped the reading.
std::optional<Node> read_yaml(const std::string& text, const Source& source, std::string_view key,
                              Problems& problems);

}  // namespace baton::job
