#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>

#include "memory/region.hpp"
#include "protocol/time.hpp"

namespace baton::worker {

/// How long a transport may wait for the other end.
struct Patience {
  protocol::Instant deadline;
  std::stop_token cancelled;
};

/// Carries buckets from one worker's staging buffer to another's. Each end calls it from one thread.
/// A call blocks until it is done or throws, and after a throw only `close` and a new opening are of use.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Made by the receiver, for each opening anew. Both ends then open with it, at the same time.
  virtual std::string make_ticket() = 0;
  virtual void open_as_sender(const std::string& ticket, const Patience& patience) = 0;
  virtual void open_as_receiver(const std::string& ticket, const Patience& patience) = 0;

  /// The bytes have arrived once both of these have returned. `to` is an offset in the receiver's buffer.
  virtual void send(const std::byte* from, std::uint64_t to, std::uint64_t bytes,
                    const Patience& patience) = 0;
  virtual void receive(std::uint64_t to, std::uint64_t bytes, const Patience& patience) = 0;

  /// Drops whatever is in flight. It does nothing to a transport that is closed.
  virtual void close() = 0;
};

/// Shared memory between CPU slots, and NCCL between GPUs. The worker serves `staging` at `memory_socket`.
/// A sender reaches a receiver at its `ip`.
std::unique_ptr<Transport> make_transport(const std::string& device, memory::Region& staging,
                                          const std::string& memory_socket,
                                          const std::string& ip = "127.0.0.1");

}  // namespace baton::worker
