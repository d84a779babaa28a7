#pragma once

#include "worker/peers.hpp"

namespace baton::worker {

/// Whoever answers `offer_weights`, `fill` and `fill_scales`. When a fill's reply comes, its bytes are in the
/// staging buffer.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  /// Comes before the calls of each copy. Once it and any `offer_weights` are answered, no fill of an earlier
  /// copy can write to the staging buffer. It may answer at once.
  virtual void open(OnReply on_reply) = 0;
  virtual void call(protocol::Message request, OnReply on_reply) = 0;
  /// After a copy that failed or was abandoned.
  virtual void reset() = 0;
};

/// The trainer on this device, which writes to the staging buffer itself.
class LocalSource final : public WeightSource {
 public:
  explicit LocalSource(Peers& peers) : peers_(peers) {}

  void open(OnReply on_reply) override { on_reply(protocol::Ok{}); }
  void call(protocol::Message request, OnReply on_reply) override {
    peers_.call(protocol::PeerRole::trainer, std::move(request), std::move(on_reply));
  }
  void reset() override {}

 private:
  Peers& peers_;
};

}  // namespace baton::worker
