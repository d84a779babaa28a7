#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "process/background.hpp"
#include "worker/arena.hpp"
#include "worker/peers.hpp"
#include "worker/staging.hpp"

namespace baton::worker {

/// Gives the engine's other ranks the scales of this rank's experts, once it has quantized them.
class ScaleShare {
 public:
  /// Is told why the scales will not come, or nothing once they are there.
  using OnReady = std::function<void(const process::Background::Failure&)>;

  /// The arena and the kernels are used on `background` alone.
  ScaleShare(process::Background& background, const weights::Destinations& destinations, Arena& arena,
             Staging& staging, kernels::Kernels& kernels);

  /// The arena is about to change, or to sleep. Every rank pauses before any copies, so no rank is given the
  /// outcome of an earlier attempt.
  void withdraw();
  /// This rank's own part of a copy has ended.
  void settle(protocol::Version version, const process::Background::Failure& failure);
  /// No copy will end before the next pause, so no rank need wait for one. Scales that are there stay.
  void give_up(const std::string& reason);

  /// Those who wait are told in the order that they came.
  void await(protocol::Version version, OnReady on_ready);
  /// Answers as a trainer does, with the shared arrays as its tensors.
  void fill(const protocol::Fill& fill, const OnReply& answer);
  /// Answers with a Chunk that holds the pieces, each padded to whole words, and the sum of their digests.
  void send(const protocol::Fill& fill, const OnReply& answer);

 private:
  /// With no destinations. Throws std::invalid_argument if it does not have the pieces.
  std::vector<kernels::Transfer> readings_for(const protocol::Fill& fill) const;

  process::Background& background_;
  const std::vector<weights::StoredArray>& arrays_;
  Arena& arena_;
  Staging& staging_;
  kernels::Kernels& kernels_;
  /// Of the copy that ended last, and why it failed or why none will follow.
  std::optional<protocol::Version> version_;
  process::Background::Failure failure_;
  std::vector<std::pair<protocol::Version, OnReady>> waiting_;
};

}  // namespace baton::worker
