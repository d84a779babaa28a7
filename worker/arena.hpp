#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "kernels/kernels.hpp"
#include "memory/region.hpp"
#include "weights/manifest.hpp"

namespace baton::worker {

/// The memory that holds an engine's weights, and the record of which layout its experts are in.
/// The manifest and the kernels outlive it.
class Arena {
 public:
  /// Experts are turned through about `scratch_bytes` of extra memory.
  Arena(const weights::Manifest& manifest, kernels::Layout runtime_layout, kernels::Kernels& kernels,
        const std::string& device, std::uint64_t scratch_bytes);

  memory::Region& region() { return *region_; }
  kernels::Layout layout() const { return layout_; }

  /// Maps memory, with the weights back in it if they were parked. Returns what the engine imports.
  memory::Descriptor wake();
  void discard();
  /// Gives the memory back, keeping its contents in a nameless file in `folder`.
  void park(const std::filesystem::path& folder);

  /// Each of these two changes nothing when repeated.
  void to_canonical();
  void finalize();

  /// Each tensor's digest, with the bytes read in the layout that the engine computes from.
  std::vector<kernels::Digest> read_back();

 private:
  /// Runs of tensors to digest, and the tensor that each belongs to.
  struct Reads {
    std::vector<kernels::Transfer> transfers;
    std::vector<std::size_t> tensors;
  };

  /// As many expert matrices as fit in the scratch memory. Addresses never change, so this is built once.
  struct Turn {
    std::vector<kernels::Transfer> to_scratch;
    std::vector<kernels::Relayout> runtime_from_scratch;
    std::vector<kernels::Relayout> canonical_to_scratch;
    std::vector<kernels::Transfer> from_scratch;
    Reads reads;
    std::uint64_t bytes = 0;
  };

  void add_experts(const weights::Parameter& parameter, std::byte* scratch, std::uint64_t scratch_bytes);
  void add_digests(const Reads& reads, std::vector<kernels::Digest>& digests);

  const weights::Manifest& manifest_;
  kernels::Layout runtime_layout_;
  kernels::Kernels& kernels_;
  std::unique_ptr<memory::Region> region_;
  Reads plain_reads_;
  std::vector<Turn> turns_;
  kernels::Layout layout_ = kernels::Layout::canonical;
  memory::Descriptor parked_;
};

}  // namespace baton::worker
