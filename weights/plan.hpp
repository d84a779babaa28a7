#pragma once

#include <span>
#include <string>
#include <vector>

#include "weights/manifest.hpp"

namespace baton::weights {

/// A tensor that a trainer holds, as the trainer describes it.
struct Source {
  std::string name;
  std::string dtype;
  Shape shape;
  /// An earlier source that is the same memory.
  std::optional<std::uint64_t> same_as;
};

/// A run of elements that goes from one source to one tensor of the manifest, within one bucket.
struct Piece {
  std::size_t source;
  std::size_t tensor;
  kernels::DType source_dtype;
  std::uint64_t source_position;
  std::uint64_t position;
  std::uint64_t elements;
  /// In bytes, from the start of the bucket.
  std::uint64_t offset;
  /// Another source writes this tensor, as with tied weights. This piece is only compared with it.
  bool repeat;
};

/// Computed once and replayed at each update.
struct Plan {
  std::vector<std::vector<Piece>> buckets;
  std::vector<std::string> source_names;
  /// Sources that have no place in the model, and those of a wrong shape or dtype.
  std::vector<std::string> unexpected;
  std::vector<std::string> mismatched;
  bool has_repeats = false;
};

inline constexpr std::uint64_t kPieceAlignment = 64;

/// `bucket_bytes` is a positive multiple of kPieceAlignment. A tensor of any size fits, in several pieces.
Plan make_plan(const Manifest& manifest, std::span<const Source> sources, std::uint64_t bucket_bytes);

}  // namespace baton::weights
