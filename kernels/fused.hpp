#pragma once

#include <array>

#include "kernels/kernels.hpp"

namespace baton::kernels {

/// A transfer into a matrix in the blocked layout. Its `destination` is the matrix's start, and is not null.
struct BlockedTransfer {
  Transfer transfer;
  ExpertShape shape;
  /// The index of the run's first element in the canonical matrix.
  std::uint64_t first;
};

/// A matrix in the blocked layout to digest. The upper and lower half of its canonical rows may be two
/// tensors.
struct BlockedRead {
  struct Half {
    std::uint64_t key;
    /// In bytes, and a multiple of a row's.
    std::uint64_t position;
  };

  const std::byte* matrix;
  ExpertShape shape;
  std::array<Half, 2> halves;
};

/// The blocked layout in one pass over memory, with the bytes and digests that `transfer` and a relayout give
/// in turn. Its calls are made as those of Kernels are.
class FusedKernels {
 public:
  virtual void transfer_blocked(std::span<const BlockedTransfer> transfers,
                                std::span<TransferDigests> digests) = 0;
  /// `digests` has one entry for each half.
  virtual void digest_blocked(std::span<const BlockedRead> matrices, std::span<Digest> digests) = 0;

 protected:
  ~FusedKernels() = default;
};

}  // namespace baton::kernels
