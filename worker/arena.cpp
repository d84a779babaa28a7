#include "worker/arena.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>

#include "memory/spill.hpp"

namespace baton::worker {
namespace {

using kernels::DType;
using kernels::Reuse;
using weights::kWorkAlignment;

kernels::Transfer byte_copy(const std::byte* from, std::byte* to, std::uint64_t bytes) {
  return {from, to, bytes, DType::uint8, DType::uint8, 0, 0};
}

}  // namespace

Arena::Arena(const weights::Shard& shard, const weights::Destinations& destinations,
             kernels::Layout moe_layout, kernels::Kernels& kernels, const std::string& device,
             std::uint64_t bucket_bytes)
    : kernels_(kernels), targets_(destinations.targets.size()) {
  const std::uint64_t scratch_offset = weights::round_up(shard.arena_bytes(), kWorkAlignment);
  const std::uint64_t scratch_bytes = weights::scratch_bytes(shard, moe_layout, bucket_bytes);
  region_ = memory::reserve_region(device, scratch_offset + scratch_bytes);

  std::vector<Turned> turned;
  for (const weights::HeldParameter& held : shard.parameters()) {
    const auto turning = weights::turning_of(held, moe_layout);
    for (std::uint64_t index = 0; turning && turning->matrix_bytes() > 0 && index < turning->count; ++index) {
      turned.push_back(add_matrix(*turning, held.arrays.front().offset + index * turning->matrix_bytes(),
                                  {region_->data() + scratch_offset, scratch_bytes}));
    }
  }
  for (std::size_t index = 0; index < targets_; ++index) {
    if (destinations.targets[index].place == weights::Place::arena) {
      add_reads(destinations.targets[index], index, turned);
    }
  }
  if (kernels.fused() != nullptr) {
    fused_ = BlockedExperts::of(shard, destinations, moe_layout, region_->data());
  }
}

Arena::Turned Arena::add_matrix(const weights::Turning& turning, std::uint64_t offset,
                                std::span<std::byte> scratch) {
  const std::uint64_t bytes = turning.matrix_bytes();
  if (turns_.empty() || turns_.back().bytes + bytes > scratch.size()) {
    turns_.emplace_back();
  }
  Turn& turn = turns_.back();
  std::byte* home = region_->data() + offset;
  std::byte* away = scratch.data() + turn.bytes;
  turn.bytes += weights::round_up(bytes, kWorkAlignment);
  turn.to_scratch.push_back(byte_copy(home, away, bytes));
  turn.runtime_from_scratch.push_back({away, home, turning.shape, turning.layout});
  turn.canonical_to_scratch.push_back({home, away, turning.shape, turning.layout});
  turn.from_scratch.push_back(byte_copy(away, home, bytes));
  return {offset, offset + bytes, turns_.size() - 1, away};
}

// A matrix may hold several targets, or be part of one.
void Arena::add_reads(const weights::Target& target, std::size_t index, std::span<const Turned> turned) {
  const auto add = [&](Reads& reads, const std::byte* from, std::uint64_t start, std::uint64_t end) {
    reads.transfers.push_back(
        {from, nullptr, end - start, DType::uint8, DType::uint8, target.key, start - target.offset});
    reads.targets.push_back(index);
  };
  auto matrix = std::ranges::upper_bound(turned, target.offset, {}, &Turned::end);
  if (matrix == turned.end() || matrix->start > target.offset) {
    add(plain_reads_, region_->data() + target.offset, target.offset, target.end());
    return;
  }
  for (; matrix != turned.end() && matrix->start < target.end(); ++matrix) {
    const std::uint64_t start = std::max(matrix->start, target.offset);
    add(turns_[matrix->turn].reads, matrix->canonical + (start - matrix->start), start,
        std::min(matrix->end, target.end()));
  }
}

memory::Descriptor Arena::wake() {
  memory::Descriptor shared = region_->allocate();
  if (parked_) {
    memory::restore_spill(parked_, *region_);
    parked_ = {};
  }
  return shared;
}

void Arena::select(int half) {
  if (half == half_) {
    return;
  }
  try {
    region_->exchange();
  } catch (const std::exception& error) {
    // The first exchange comes before any weights, and its error can be reported.
    if (!other_is_finalized_) {
      throw;
    }
    // Nobody knows which half is mapped now. A later copy could fill and verify one that is not swapped in.
    spdlog::critical("cannot exchange the arenas: {}", error.what());
    std::_Exit(EXIT_FAILURE);
  }
  half_ = half;
  other_is_finalized_ = std::exchange(finalized_, other_is_finalized_.value_or(false));
}

void Arena::discard() {
  parked_ = {};
  for (int half = other_is_finalized_ ? 1 : 0; half >= 0; --half) {
    select(half);
    finalized_ = false;
    region_->release();
  }
}

void Arena::park(const std::filesystem::path& folder) {
  parked_ = memory::spill(*region_, folder);
  region_->release();
}

void Arena::to_canonical() {
  if (std::exchange(finalized_, false)) {
    for (const Turn& turn : turns_) {
      kernels_.to_canonical(turn.canonical_to_scratch);
      kernels_.transfer(turn.from_scratch, {}, Reuse::soon);
    }
  }
}

void Arena::finalize() {
  if (!std::exchange(finalized_, true)) {
    for (const Turn& turn : turns_) {
      kernels_.transfer(turn.to_scratch, {}, Reuse::soon);
      kernels_.to_runtime(turn.runtime_from_scratch);
    }
  }
}

std::vector<kernels::Digest> Arena::read_back() {
  std::vector<kernels::Digest> digests(targets_);
  add_digests(plain_reads_, digests);
  if (fused_) {
    fused_->add_digests(*kernels_.fused(), digests);
    return digests;
  }
  for (const Turn& turn : turns_) {
    kernels_.to_canonical(turn.canonical_to_scratch);
    add_digests(turn.reads, digests);
  }
  return digests;
}

void Arena::add_digests(const Reads& reads, std::vector<kernels::Digest>& digests) {
  std::vector<kernels::TransferDigests> seen(reads.transfers.size());
  kernels_.transfer(reads.transfers, seen, Reuse::late);
  for (std::size_t index = 0; index < seen.size(); ++index) {
    digests[reads.targets[index]] += seen[index].read;
  }
}

void flip_bit(memory::Region& region, std::uint64_t offset) {
  std::byte value{};
  region.read(offset, {&value, 1});
  value ^= std::byte{1};
  region.write(offset, {&value, 1});
}

}  // namespace baton::worker
