#pragma once

#include <deque>
#include <map>
#include <memory>

#include "worker/peers.hpp"
#include "worker/scale_share.hpp"
#include "worker/staging.hpp"
#include "worker/transport/lane.hpp"

namespace baton::worker {

/// Serves this device's trainer, and its engine's scales, to the workers of engines elsewhere. Each gets just
/// the pieces it asks for. They take turns at two slots, so memory does not grow with their number. The
/// sender's digests pass through, so they cover the way.
class Relay {
 public:
  /// `scales` is null on a device with no engine.
  Relay(process::Loop& loop, Peers& peers, Staging& staging, ScaleShare* scales, std::string memory_socket,
        const protocol::Start& settings);

 private:
  struct Feed {
    /// Made when the worker first opens its transport, as most never do.
    std::optional<Lane> lane;
    /// A bucket asked for on an earlier opening must not be sent on this one.
    std::uint64_t openings = 0;
  };

  struct Order {
    Feed* feed;
    std::uint64_t opening;
    protocol::Fill fill;
    bool of_scales;
    OnReply answer;
  };

  void serve(Feed& feed, protocol::Message request, const OnReply& answer);
  void open(Feed& feed, const std::string& ticket, const OnReply& answer);
  void enqueue(Order order);
  void start_orders();
  void start(Order order, std::uint64_t slot);

  process::Loop& loop_;
  Peers& peers_;
  Staging& staging_;
  ScaleShare* scales_;
  std::string memory_socket_;
  std::string device_;
  protocol::Duration timeout_;
  bool has_trainer_;
  std::deque<Order> orders_;
  std::vector<std::uint64_t> free_slots_;
  std::map<int, Feed> feeds_;
};

}  // namespace baton::worker
