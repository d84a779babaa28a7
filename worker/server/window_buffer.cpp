#include "worker/server/window_buffer.hpp"

#include "worker/device_kernels.hpp"

namespace baton::worker::server {
namespace {

memory::IpcRegion allocate(const std::string& device, std::uint64_t bytes, MemoryServer& memory) {
  if (const auto ordinal = memory::cuda_ordinal(device)) {
    return memory::allocate_ipc_region(*ordinal, bytes);
  }
  auto region = memory::reserve_region(device, bytes);
  memory.offer("window", {region->allocate(), region->size()});
  return {std::move(region)};
}

}  // namespace

WindowBuffer::WindowBuffer(const weights::Shard& shard, const weights::Destinations& destinations,
                           MemoryServer& memory, const std::string& device, int threads)
    : destinations_(destinations),
      kernels_(make_kernels(device, threads)),
      memory_(allocate(device, shard.arena_bytes(), memory)),
      windows_(weights::windows_of(destinations)),
      loading_{*memory_.region, memory::cuda_ordinal(device) ? std::optional(memory_.ticket) : std::nullopt,
               memory.path(), windows_, memory.path() + "-checkpoint"},
      read_back_(destinations.targets.size()) {}

weights::Window WindowBuffer::close(std::size_t window, const weights::Ledger& ledger, bool digest) {
  weights::Window whole;
  std::vector<kernels::Transfer> reads;
  for (const weights::WindowTensor& tensor : windows_[window]) {
    if (ledger.is_filled(tensor.target)) {
      whole.push_back(tensor);
      reads.push_back({region().data() + tensor.offset, nullptr, tensor.bytes, kernels::DType::uint8,
                       kernels::DType::uint8, destinations_.targets[tensor.target].key, 0});
    }
  }
  if (digest) {
    std::vector<kernels::TransferDigests> seen(reads.size());
    kernels_->transfer(reads, seen, kernels::Reuse::soon);
    for (std::size_t index = 0; index < whole.size(); ++index) {
      read_back_[whole[index].target] = seen[index].read;
    }
  }
  return whole;
}

}  // namespace baton::worker::server
