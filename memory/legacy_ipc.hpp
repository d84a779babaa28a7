#pragma once

#include <memory>
#include <string>

#include "memory/region.hpp"

namespace baton::memory {

/// What PyTorch needs to open another process's GPU memory.
struct IpcTicket {
  /// The 64 bytes of a cudaIpcMemHandle_t.
  std::string handle;
  /// As PyTorch prints it, without "GPU-".
  std::string gpu_uuid;
};

struct IpcRegion {
  /// It has its memory from the start, and keeps it. Only kernels write to it.
  std::unique_ptr<Region> region;
  IpcTicket ticket;
};

/// From cudaMalloc, since PyTorch's IPC cannot open the virtual memory of the other regions.
IpcRegion allocate_ipc_region(int ordinal, std::size_t size);

}  // namespace baton::memory
