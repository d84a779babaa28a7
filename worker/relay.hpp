#pragma once

#include <map>
#include <memory>

#include "worker/memory_server.hpp"
#include "worker/peers.hpp"
#include "worker/transport/lane.hpp"

namespace baton::worker {

/// Serves this device's trainer to the workers of engines elsewhere. Each gets just the pieces it asks for,
/// through its own slots of the staging buffer. The trainer's digests pass through, so they cover the way.
class Relay {
 public:
  Relay(process::Loop& loop, Peers& peers, MemoryServer& memory, const protocol::Start& settings);

 private:
  struct Feed {
    Feed(process::Loop& loop, std::unique_ptr<Transport> transport, protocol::Duration timeout,
         std::uint64_t base)
        : lane(loop, std::move(transport), timeout), base(base) {}

    Lane lane;
    /// Where its slots start.
    std::uint64_t base;
    /// A bucket asked for on an earlier opening must not be sent on this one.
    std::uint64_t openings = 0;
  };

  void serve(Feed& feed, protocol::Message request, const OnReply& answer);
  void forward(Feed& feed, protocol::Fill fill, const OnReply& answer);

  Peers& peers_;
  std::string memory_socket_;
  std::uint64_t bytes_per_feed_;
  std::unique_ptr<memory::Region> staging_;
  std::map<int, Feed> feeds_;
};

}  // namespace baton::worker
