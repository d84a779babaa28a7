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

  /// Whether every rank holds the last committed version, and has not begun on the next.
  bool are_between_steps() const;
  bool save_checkpoints() const;
  bool republishes(int rank) const { return ranks_[rank].republishes; }

  void hear_last_words(int rank, const std::string& words) { ranks_[rank].last_words = ": " + words; }
  /// To be added to the news of its exit.
  const std::string& last_words(int rank) const { return ranks_[rank].last_words; }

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
    bool saves_checkpoints = false;
    bool republishes = false;
    std::string last_words;
  };

  std::vector<Rank> ranks_;
  std::vector<protocol::Metrics> metrics_;
};

}  // namespace baton::core
