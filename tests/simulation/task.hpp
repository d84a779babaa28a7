#pragma once

#include "tests/simulation/client.hpp"

namespace baton::simulation {

/// Stands in for the task process. It works on all its requests at once, and answers each when it is done.
class Task : public Client {
 public:
  explicit Task(World& world) : Client(world, {protocol::PeerRole::task}, kStartUp) {}

 private:
  /// A rollout function that waits for tokens.
  struct Episode {
    protocol::Tokens response;
    int turns_left;
    std::size_t most_tokens;
  };

  void on_request(protocol::RequestId id, protocol::Message request) override;
  protocol::Message serve(protocol::RequestId id, const protocol::TakePrompts& take) const;
  protocol::Message serve(protocol::RequestId id, const protocol::Score& score);
  protocol::Message serve(protocol::RequestId id, const protocol::TakeTurn& take);
  protocol::Message serve(protocol::RequestId id, const protocol::CancelSamples& cancel);
  protocol::Message serve(protocol::RequestId id, const protocol::SaveSamples& save);
  protocol::Message serve(protocol::RequestId id, const protocol::Prepare& prepare) const;

  /// Each with the first sample that it is about, if it can be cancelled.
  std::map<protocol::RequestId, std::optional<std::uint64_t>> unanswered_;
  std::map<std::uint64_t, Episode> episodes_;
};

}  // namespace baton::simulation
