#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "kernels/kernels.hpp"
#include "memory/region.hpp"
#include "weights/destinations.hpp"
#include "weights/working_memory.hpp"
#include "worker/blocked_experts.hpp"

namespace baton::worker {

/// The memory that holds an engine rank's weights, and the record of which form they are in.
/// The kernels outlive it.
class Arena {
 public:
  /// Matrices are turned through about `bucket_bytes` of extra memory.
  Arena(const weights::Shard& shard, const weights::Destinations& destinations, kernels::Layout moe_layout,
        kernels::Kernels& kernels, const std::string& device, std::uint64_t bucket_bytes);

  memory::Region& region() { return *region_; }
  /// Whether some matrices are in their checkpoint form, which the engine does not read them in.
  bool awaits_finalize() const { return !finalized_ && !turns_.empty(); }

  /// Maps memory, with the weights back in it if they were parked. Returns what the engine imports.
  memory::Descriptor wake();
  /// Works on the other of two memories from now on, at the same addresses, unless it is on `half` already.
  /// Each has to be woken. Once there are two, a failure ends the process.
  void select(int half);
  /// Both, if there are two.
  void discard();
  /// Gives the memory back, keeping its contents in a nameless file in `folder`.
  void park(const std::filesystem::path& folder);

  /// Null unless a copy can write the experts as the engine reads them, which leaves finalize nothing to do.
  const BlockedExperts* fused_experts() const { return fused_ ? &*fused_ : nullptr; }
  /// Every byte is about to be written, so none need be turned back: `fused_experts` as such, if there are
  /// any, and all else in its checkpoint form.
  void overwrite() { finalized_ = fused_.has_value(); }
  /// Each of these two changes nothing when repeated.
  void to_canonical();
  void finalize();

  /// A digest for each target in the arena, with the bytes read in the form that the engine computes from.
  std::vector<kernels::Digest> read_back();

 private:
  /// Runs of bytes to digest, and the target that each belongs to.
  struct Reads {
    std::vector<kernels::Transfer> transfers;
    std::vector<std::size_t> targets;
  };

  /// As many matrices as fit in the scratch memory. Addresses never change, so this is built once.
  struct Turn {
    std::vector<kernels::Transfer> to_scratch;
    std::vector<kernels::Relayout> runtime_from_scratch;
    std::vector<kernels::Relayout> canonical_to_scratch;
    std::vector<kernels::Transfer> from_scratch;
    Reads reads;
    std::uint64_t bytes = 0;
  };

  /// A matrix's bytes in the arena, and where a turn puts their canonical form.
  struct Turned {
    std::uint64_t start;
    std::uint64_t end;
    std::size_t turn;
    const std::byte* canonical;
  };

  Turned add_matrix(const weights::Turning& turning, std::uint64_t offset, std::span<std::byte> scratch);
  void add_reads(const weights::Target& target, std::size_t index, std::span<const Turned> turned);
  void add_digests(const Reads& reads, std::vector<kernels::Digest>& digests);

  kernels::Kernels& kernels_;
  std::size_t targets_;
  std::unique_ptr<memory::Region> region_;
  Reads plain_reads_;
  std::vector<Turn> turns_;
  std::optional<BlockedExperts> fused_;
  bool finalized_ = false;
  int half_ = 0;
  /// Absent until there is another half.
  std::optional<bool> other_is_finalized_;
  memory::Descriptor parked_;
};

/// For rehearsing a fault.
void flip_bit(memory::Region& region, std::uint64_t offset);

}  // namespace baton::worker
