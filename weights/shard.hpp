#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weights/cuts.hpp"

namespace baton::weights {

/// Matrices of one shape that lie back to back in the arena.
struct StoredArray {
  std::string_view suffix;
  kernels::DType dtype;
  std::uint64_t count;
  Extent extent;
  std::uint64_t offset;

  std::uint64_t matrix_bytes() const { return extent.rows * extent.columns * kernels::size_of(dtype); }
  std::uint64_t bytes() const { return count * matrix_bytes(); }
};

/// A rank's part of one parameter.
struct HeldParameter {
  const Parameter* parameter;
  /// The parameter's own name and its aliases, unless tied names are cut differently and so held apart.
  std::vector<std::string> names;
  std::optional<Cut> cut;
  /// Of the part, unquantized.
  Shape shape;
  /// The payload, for the rank's experts. Any scales, zero points and shapes follow, for all experts.
  std::vector<StoredArray> arrays;
  std::size_t window = 0;
};

/// What one rank of an engine holds, and where in its arena. The manifest outlives it.
class Shard {
 public:
  /// Throws CannotShard. Takes time for each parameter, not for each tensor.
  Shard(const Manifest& manifest, const Parallel& parallel, int rank);

  /// The whole model, for an engine that keeps its own copy. It passes through a small arena in windows,
  /// which overwrite one another. Each has as many whole layers as fit in `window_bytes`, and at least one,
  /// since a server's loader may fuse any tensors of a layer.
  static Shard in_windows(const Manifest& manifest, std::uint64_t window_bytes);

  const Manifest& manifest() const { return manifest_; }
  const Parallel& parallel() const { return parallel_; }
  int rank() const { return rank_; }
  const std::vector<std::uint64_t>& experts() const { return experts_; }
  const std::vector<HeldParameter>& parameters() const { return parameters_; }

  /// The arena adds padding to these.
  std::uint64_t bytes() const;
  std::uint64_t arena_bytes() const { return arena_bytes_; }
  /// What an update takes from the trainer, in the trainer's dtype, and the scales from the other ranks.
  std::uint64_t elements_from_trainer() const;
  std::uint64_t bytes_from_siblings() const;

  /// The boxes of the parameter's matrix that the payload stands for, in its order.
  std::vector<Box> boxes_of(const HeldParameter& held) const;

  /// For the engine, as `Shard` in python/baton/_messages.py.
  std::string to_json() const;

 private:
  void hold(const Parameter& parameter, std::vector<std::string> names, const std::optional<Cut>& cut);
  void add_array(HeldParameter& held, std::string_view suffix, kernels::DType dtype, std::uint64_t count,
                 Extent extent);

  const Manifest& manifest_;
  Parallel parallel_;
  int rank_;
  std::vector<std::uint64_t> experts_;
  std::vector<HeldParameter> parameters_;
  std::uint64_t arena_bytes_ = 0;
};

/// What the rank holds of each projection, or of each tensor where they are quantized.
Box held_box(const HeldParameter& held);

/// The box around that which has to be quantized, as a row's or a tensor's one scale depends on all of it.
Box quantized_box(const HeldParameter& held);

}  // namespace baton::weights
