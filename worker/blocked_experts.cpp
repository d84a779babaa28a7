#include "worker/blocked_experts.hpp"

#include "weights/working_memory.hpp"

namespace baton::worker {

using kernels::Layout;

std::optional<BlockedExperts> BlockedExperts::of(const weights::Shard& shard,
                                                 const weights::Destinations& destinations, Layout moe_layout,
                                                 std::byte* arena) {
  const std::vector<weights::Target>& targets = destinations.targets;
  BlockedExperts experts;
  experts.first_half_.assign(targets.size(), kNone);
  // Unquantized targets come in the arena's order.
  std::size_t target = 0;
  for (const weights::HeldParameter& held : shard.parameters()) {
    const auto turning = weights::turning_of(held, moe_layout);
    if (held.parameter->scheme || (turning && turning->layout != Layout::blocked)) {
      return std::nullopt;
    }
    const std::uint64_t half_bytes = turning ? turning->matrix_bytes() / 2 : 0;
    for (std::uint64_t half = 0; half_bytes > 0 && half < 2 * turning->count; ++half) {
      const std::uint64_t start = held.arrays.front().offset + half * half_bytes;
      while (targets.at(target).end() <= start) {
        ++target;
      }
      if (targets[target].end() < start + half_bytes) {
        return std::nullopt;
      }
      if (half % 2 == 0) {
        experts.matrices_.push_back({arena + start, turning->shape});
      }
      experts.matrices_.back().halves[half % 2] = {targets[target].key, start - targets[target].offset};
      experts.first_half_[target] = std::min(experts.first_half_[target], experts.target_of_half_.size());
      experts.target_of_half_.push_back(target);
    }
  }
  return experts.matrices_.empty() ? std::nullopt : std::optional(std::move(experts));
}

void BlockedExperts::redirect(kernels::Transfer transfer, std::size_t target,
                              std::vector<kernels::BlockedTransfer>& into) const {
  const kernels::BlockedRead& base = matrices_[first_half_[target] / 2];
  const std::uint64_t size = kernels::size_of(transfer.to);
  const std::uint64_t in_matrix = base.shape.rows * base.shape.columns;
  std::uint64_t first = (transfer.destination - base.matrix) / size % in_matrix;
  for (; transfer.elements > 0; first = 0) {
    kernels::Transfer part = transfer;
    part.elements = std::min(transfer.elements, in_matrix - first);
    part.destination -= first * size;
    into.push_back({part, base.shape, first});
    transfer.source += part.elements * kernels::size_of(transfer.from);
    transfer.destination += part.elements * size;
    transfer.position += part.elements;
    transfer.elements -= part.elements;
  }
}

void BlockedExperts::add_digests(kernels::FusedKernels& kernels,
                                 std::vector<kernels::Digest>& of_targets) const {
  std::vector<kernels::Digest> digests(target_of_half_.size());
  kernels.digest_blocked(matrices_, digests);
  for (std::size_t half = 0; half < digests.size(); ++half) {
    of_targets[target_of_half_[half]] += digests[half];
  }
}

}  // namespace baton::worker
