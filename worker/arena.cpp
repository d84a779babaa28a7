#include "worker/arena.hpp"

#include <algorithm>

#include "memory/spill.hpp"

namespace baton::worker {
namespace {

using kernels::DType;
using kernels::Layout;
using kernels::Reuse;

constexpr std::uint64_t kScratchAlignment = 256;

std::uint64_t bytes_of(const kernels::ExpertShape& shape) {
  return shape.rows * shape.columns * kernels::size_of(shape.dtype);
}

kernels::Transfer byte_copy(const std::byte* from, std::byte* to, std::uint64_t bytes) {
  return {from, to, bytes, DType::uint8, DType::uint8, 0, 0};
}

kernels::Transfer byte_read(const std::byte* from, std::uint64_t bytes, std::uint64_t key,
                            std::uint64_t position) {
  return {from, nullptr, bytes, DType::uint8, DType::uint8, key, position};
}

std::uint64_t end_of(const weights::Tensor& tensor) {
  return tensor.offset + tensor.elements * kernels::size_of(tensor.dtype);
}

}  // namespace

Arena::Arena(const weights::Manifest& manifest, Layout runtime_layout, kernels::Kernels& kernels,
             const std::string& device, std::uint64_t scratch_bytes)
    : manifest_(manifest), runtime_layout_(runtime_layout), kernels_(kernels) {
  const auto turns = [&](const weights::Parameter& parameter) {
    return parameter.expert && runtime_layout != Layout::canonical;
  };
  std::uint64_t largest_expert = 0;
  for (const weights::Parameter& parameter : manifest.parameters()) {
    largest_expert = std::max(largest_expert, turns(parameter) ? bytes_of(*parameter.expert) : 0);
  }
  scratch_bytes =
      largest_expert == 0 ? 0 : std::max(largest_expert, std::min(scratch_bytes, manifest.arena_bytes()));
  const std::uint64_t scratch_offset = weights::round_up(manifest.arena_bytes(), kScratchAlignment);
  region_ = memory::reserve_region(device, scratch_offset + scratch_bytes);

  for (const weights::Parameter& parameter : manifest.parameters()) {
    if (turns(parameter)) {
      add_experts(parameter, region_->data() + scratch_offset, scratch_bytes);
      continue;
    }
    for (std::size_t part = 0; part < parameter.tensors.count; ++part) {
      const std::size_t index = parameter.tensors.first + part;
      const weights::Tensor& tensor = manifest.tensors()[index];
      plain_reads_.transfers.push_back(
          byte_read(region_->data() + tensor.offset, end_of(tensor) - tensor.offset, tensor.key, 0));
      plain_reads_.tensors.push_back(index);
    }
  }
}

void Arena::add_experts(const weights::Parameter& parameter, std::byte* scratch,
                        std::uint64_t scratch_bytes) {
  const std::uint64_t bytes = bytes_of(*parameter.expert);
  std::size_t index = parameter.tensors.first;
  for (std::uint64_t expert = 0; expert < parameter.tensors.shape.front(); ++expert) {
    if (turns_.empty() || turns_.back().bytes + bytes > scratch_bytes) {
      turns_.emplace_back();
    }
    Turn& turn = turns_.back();
    const std::uint64_t start = parameter.offset + expert * bytes;
    std::byte* home = region_->data() + start;
    std::byte* away = scratch + turn.bytes;
    turn.bytes += weights::round_up(bytes, kScratchAlignment);
    turn.to_scratch.push_back(byte_copy(home, away, bytes));
    turn.runtime_from_scratch.push_back({away, home, *parameter.expert, runtime_layout_});
    turn.canonical_to_scratch.push_back({home, away, *parameter.expert, runtime_layout_});
    turn.from_scratch.push_back(byte_copy(away, home, bytes));

    // A matrix may hold several tensors, or be part of one.
    for (std::uint64_t at = start; at < start + bytes;) {
      const weights::Tensor& tensor = manifest_.tensors()[index];
      const std::uint64_t end = std::min(end_of(tensor), start + bytes);
      turn.reads.transfers.push_back(
          byte_read(away + (at - start), end - at, tensor.key, at - tensor.offset));
      turn.reads.tensors.push_back(index);
      index += end == end_of(tensor) ? 1 : 0;
      at = end;
    }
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

void Arena::discard() {
  parked_ = {};
  layout_ = Layout::canonical;
  region_->release();
}

void Arena::park(const std::filesystem::path& folder) {
  parked_ = memory::spill(*region_, folder);
  region_->release();
}

void Arena::to_canonical() {
  if (std::exchange(layout_, Layout::canonical) != Layout::canonical) {
    for (const Turn& turn : turns_) {
      kernels_.to_canonical(turn.canonical_to_scratch);
      kernels_.transfer(turn.from_scratch, {}, Reuse::soon);
    }
  }
}

void Arena::finalize() {
  if (std::exchange(layout_, runtime_layout_) != runtime_layout_) {
    for (const Turn& turn : turns_) {
      kernels_.transfer(turn.to_scratch, {}, Reuse::soon);
      kernels_.to_runtime(turn.runtime_from_scratch);
    }
  }
}

std::vector<kernels::Digest> Arena::read_back() {
  std::vector<kernels::Digest> digests(manifest_.tensors().size());
  add_digests(plain_reads_, digests);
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
    digests[reads.tensors[index]] += seen[index].read;
  }
}

}  // namespace baton::worker
