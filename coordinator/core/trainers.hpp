#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/envelope.hpp"

namespace baton::core {

/// What a trainer rank must do next.
BOOST_DEFINE_ENUM_CLASS(Duty, hello, publish, next_batch, leave, exit)

/// Each trainer rank's place in its conversation. The core holds a rank's request until its turn comes.
class Trainers {
 public:
  explicit Trainers(int ranks) : ranks_(ranks), metrics_(ranks) {}

  /// Holds the request, or says why it is out of order.
  std::optional<std::string> hold(int rank, protocol::RequestId id, const protocol::Message& request,
                                  protocol::Version next_version);

  bool is_holding(int rank) const { return ranks_[rank].held.has_value(); }
  Duty duty(int rank) const { return ranks_[rank].duty; }

  /// The reply to the request that is held.
  protocol::Envelope answer(int rank, protocol::Message reply);

  /// From each rank's latest publish.
  const std::vector<protocol::Metrics>& metrics() const { return metrics_; }

  /// Two ranks whose latest publish had the same tensors with different values, if there are such.
  std::optional<std::pair<int, int>> disagreement() const;

 private:
  struct Rank {
    Duty duty = Duty::hello;
    std::optional<protocol::RequestId> held;
    std::vector<protocol::Fingerprint> fingerprints;
  };

  std::vector<Rank> ranks_;
  std::vector<protocol::Metrics> metrics_;
};

}  // namespace baton::core
