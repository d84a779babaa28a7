#pragma once

#include "weights/ledger.hpp"
#include "worker/memory_server.hpp"
#include "worker/server/dialect.hpp"

namespace baton::worker::server {

/// The arena of a server's worker, through which the model passes one window at a time.
class WindowBuffer {
 public:
  WindowBuffer(const weights::Shard& shard, const weights::Destinations& destinations, MemoryServer& memory,
               const std::string& device, int threads);

  memory::Region& region() const { return *memory_.region; }
  const Loading& loading() const { return loading_; }

  /// The tensors of a window that arrived whole. With `digest`, it reads them back as the server will.
  weights::Window close(std::size_t window, const weights::Ledger& ledger, bool digest);
  /// For each target, from when its window was last closed.
  std::span<const kernels::Digest> read_back() const { return read_back_; }

 private:
  const weights::Destinations& destinations_;
  std::unique_ptr<kernels::Kernels> kernels_;
  memory::IpcRegion memory_;
  std::vector<weights::Window> windows_;
  Loading loading_;
  std::vector<kernels::Digest> read_back_;
};

}  // namespace baton::worker::server
