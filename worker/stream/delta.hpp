#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

// What changed between two runs of memory, taken as 16-bit elements. docs/streaming.md has the format.

namespace baton::worker::stream {

using Words = std::vector<std::uint64_t>;

/// The two are of one size, below 2^30 words. Empty if they are equal, and nothing if a delta would not pay,
/// as it would take over half the words of `to`.
std::optional<Words> make_delta(std::span<const std::uint64_t> from, std::span<const std::uint64_t> to);

/// Throws std::invalid_argument for a malformed delta, and may have changed some of `words` by then.
void apply_delta(std::span<const std::uint64_t> delta, std::span<std::uint64_t> words);

}  // namespace baton::worker::stream
