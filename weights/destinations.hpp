#pragma once

#include <string>
#include <vector>

#include "weights/runs.hpp"
#include "weights/shard.hpp"

namespace baton::weights {

enum class Place : std::uint8_t { arena, workbench };
enum class Content : std::uint8_t { other, expert_weight, expert_scales };

/// Consecutive elements that each update writes once, under one digest: a rank's part of a checkpoint
/// tensor, or a band of a weight on its way to be quantized.
struct Target {
  std::string name;
  kernels::DType dtype;
  std::uint64_t elements;
  Place place;
  std::uint64_t offset;
  Content content;
  /// Of a quantized weight's array, in its own elements.
  Extent extent;
  std::uint64_t key;
  std::size_t window;

  std::uint64_t end() const { return offset + elements * kernels::size_of(dtype); }
};

/// A box of a parameter's matrix, within one tensor, that a target takes from the trainer.
struct Need {
  std::size_t tensor;
  Box box;
  std::size_t target;
};

/// From `offset` in the workbench to a target in the arena.
struct Move {
  std::uint64_t offset;
  Runs runs;
  std::size_t target;
};

/// Rows of a tensor that are quantized together.
struct Band {
  std::size_t target;
  Scheme scheme;
  /// Within the tensor.
  Box box;
  /// Where each of the scheme's outputs goes in the workbench.
  std::vector<std::uint64_t> outputs;
  std::vector<Move> moves;
};

/// As many bands as fit in the workbench at once.
struct Round {
  std::vector<Need> needs;
  std::vector<Band> bands;
  std::size_t window = 0;
};

/// The scales or zero points of an expert that another rank quantizes.
struct SiblingNeed {
  int rank;
  /// Which of the shared arrays, and where in it. Both are the same on every rank.
  std::size_t array;
  std::uint64_t position;
  std::size_t target;
};

/// Where everything that an update brings to one rank has to go, however the trainer holds it.
struct Destinations {
  /// The manifest outlives it.
  Destinations(const Shard& shard, std::uint64_t bucket_bytes);

  const Manifest& manifest;
  std::vector<Target> targets;
  /// What goes straight to the arena is the first round of its window, and has no bands.
  std::vector<Round> rounds;
  /// The start of the workbench, and how it becomes each `weight_shape`.
  std::vector<Extent> shape_table;
  std::vector<Move> shape_moves;
  std::vector<StoredArray> shared_arrays;
  std::vector<SiblingNeed> sibling_needs;
};

}  // namespace baton::weights
