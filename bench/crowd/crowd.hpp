#pragma once

#include <deque>

#include "bench/crowd/bare.hpp"
#include "process/loop.hpp"
#include "protocol/hub.hpp"
#include "protocol/invitation.hpp"
#include "worker/lifecycle.hpp"

namespace baton::bench {

/// All that a real coordinator hears of a job's devices: keepers, workers and one trainer rank, each on a
/// connection of its own. A worker runs the real lifecycle, in which every step ends at once.
class Crowd {
 public:
  /// Returns once the trainer has been welcomed.
  explicit Crowd(protocol::Invitation invitation);

  /// Publishes the next version, and returns when every gate is open.
  void publish();
  void await_batch();
  /// As `publish`. Returns what one worker heard and said meanwhile.
  std::vector<Wave> publish_and_record();

  /// To and from the workers, so far.
  std::uint64_t messages() const { return messages_; }

 private:
  struct Device {
    int index;
    std::optional<protocol::Uplink> keeper;
    std::optional<protocol::Uplink> worker;
    std::optional<worker::Lifecycle> lifecycle;
    protocol::Version version{};
  };

  protocol::Envelope request(protocol::Message body);
  void beat();
  void start_worker(Device& device);
  void serve(Device& device, protocol::Envelope envelope);
  void handle(Device& device, worker::Event event);
  void report(Device& device, const protocol::Envelope& envelope);
  void start_trainer();
  void await_trainers_reply();
  bool is_recorded(const Device& device) const;

  protocol::Invitation invitation_;
  process::Loop loop_;
  std::deque<Device> devices_;
  std::optional<protocol::Uplink> trainer_;
  std::optional<protocol::Message> trainers_reply_;
  protocol::RequestId last_request_{};
  protocol::Version version_{0};
  std::uint64_t messages_ = 0;
  std::optional<std::vector<Wave>> recording_;
};

}  // namespace baton::bench
