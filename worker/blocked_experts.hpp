#pragma once

#include <optional>
#include <vector>

#include "kernels/fused.hpp"
#include "weights/destinations.hpp"

namespace baton::worker {

/// An arena's experts in the blocked layout, as the fused kernels write and read them.
class BlockedExperts {
 public:
  /// Nothing unless every matrix that finalize would turn is blocked, and is cut into targets only at its
  /// ends and its middle.
  static std::optional<BlockedExperts> of(const weights::Shard& shard,
                                          const weights::Destinations& destinations,
                                          kernels::Layout moe_layout, std::byte* arena);

  bool has(std::size_t target) const { return first_half_[target] != kNone; }
  /// Adds what does the work of `transfer`, whose destination is in that target in the checkpoint's form.
  /// There is one for each matrix that it reaches.
  void redirect(kernels::Transfer transfer, std::size_t target,
                std::vector<kernels::BlockedTransfer>& into) const;
  void add_digests(kernels::FusedKernels& kernels, std::vector<kernels::Digest>& of_targets) const;

 private:
  static constexpr std::size_t kNone = -1;

  std::vector<kernels::BlockedRead> matrices_;
  /// Halves are counted through all matrices.
  std::vector<std::size_t> target_of_half_;
  std::vector<std::size_t> first_half_;
};

}  // namespace baton::worker
