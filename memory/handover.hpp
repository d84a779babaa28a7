#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "memory/descriptor.hpp"

// ZeroMQ cannot carry a descriptor, so memory changes hands over a Unix socket.

namespace baton::memory {

struct SharedMemory {
  Descriptor descriptor;
  std::uint64_t size;
};

/// Never blocks. A failure reaches the other end as a closed connection, which it reports.
void hand_over(int socket, const SharedMemory& memory);

/// Asks the worker that listens at `path` for one of its buffers.
SharedMemory request_memory(const std::string& path, const std::string& name,
                            std::chrono::nanoseconds patience = std::chrono::minutes(1));

}  // namespace baton::memory
