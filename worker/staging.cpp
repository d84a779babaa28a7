#include "worker/staging.hpp"

#include <algorithm>

namespace baton::worker {
namespace {

constexpr std::size_t kColumns = 6;
constexpr std::size_t kLength = 2;
constexpr std::size_t kStagingOffset = 3;

}  // namespace

std::optional<Extent> extent_of(const protocol::Fill& fill, std::uint64_t limit) {
  if (fill.pieces.empty() || fill.pieces.size() % kColumns != 0) {
    return std::nullopt;
  }
  std::uint64_t start = limit;
  std::uint64_t end = 0;
  for (std::size_t row = 0; row < fill.pieces.size(); row += kColumns) {
    const std::uint64_t offset = fill.pieces[row + kStagingOffset];
    const std::uint64_t length = fill.pieces[row + kLength];
    if (offset > limit || length > limit - offset) {
      return std::nullopt;
    }
    start = std::min(start, offset);
    end = std::max(end, offset + length);
  }
  return Extent{start, end - start};
}

void shift(protocol::Fill& fill, std::uint64_t bytes) {
  for (std::size_t cell = kStagingOffset; cell < fill.pieces.size(); cell += kColumns) {
    fill.pieces[cell] += bytes;
  }
}

}  // namespace baton::worker
