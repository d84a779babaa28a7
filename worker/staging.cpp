#include "worker/staging.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

namespace baton::worker {
namespace {

constexpr std::size_t kColumns = sizeof(FillPiece) / sizeof(std::uint64_t);
constexpr std::size_t kStagingOffset = offsetof(FillPiece, staging_offset) / sizeof(std::uint64_t);
using Row = std::array<std::uint64_t, kColumns>;

}  // namespace

Staging::Staging(const std::string& device, std::uint64_t wanted_bucket_bytes, bool has_engine,
                 bool feeds_others)
    : bucket_bytes(std::max(wanted_bucket_bytes / weights::kPieceAlignment, std::uint64_t{1}) *
                   weights::kPieceAlignment),
      relay_start(has_engine ? kSlots * bucket_bytes : 0),
      region(memory::reserve_region(device, relay_slot(feeds_others ? kSlots : 0))) {}

void append(protocol::Fill& fill, const FillPiece& piece) {
  const auto row = std::bit_cast<Row>(piece);
  fill.pieces.insert(fill.pieces.end(), row.begin(), row.end());
}

std::size_t count_pieces(const protocol::Fill& fill) { return fill.pieces.size() / kColumns; }

FillPiece piece_of(const protocol::Fill& fill, std::size_t index) {
  Row row{};
  std::copy_n(&fill.pieces[index * kColumns], kColumns, row.begin());
  return std::bit_cast<FillPiece>(row);
}

std::optional<Extent> extent_of(const protocol::Fill& fill, std::uint64_t limit) {
  constexpr std::uint64_t kLargest = std::numeric_limits<std::uint64_t>::max();
  if (fill.pieces.empty() || fill.pieces.size() % kColumns != 0) {
    return std::nullopt;
  }
  std::uint64_t start = kLargest;
  std::uint64_t end = 0;
  for (std::size_t index = 0; index < count_pieces(fill); ++index) {
    const FillPiece piece = piece_of(fill, index);
    if (piece.length > kLargest - piece.staging_offset) {
      return std::nullopt;
    }
    start = std::min(start, piece.staging_offset);
    end = std::max(end, piece.staging_offset + piece.length);
  }
  return end - start <= limit ? std::optional(Extent{start, end - start}) : std::nullopt;
}

void move_pieces(protocol::Fill& fill, std::uint64_t from, std::uint64_t to) {
  for (std::size_t cell = kStagingOffset; cell < fill.pieces.size(); cell += kColumns) {
    fill.pieces[cell] = fill.pieces[cell] - from + to;
  }
}

}  // namespace baton::worker
