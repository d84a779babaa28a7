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
  virtual void open(const std::optional<protocol::Itinerary>& itinerary, OnReply on_reply) = 0;
  virtual void call(protocol::Message request, OnReply on_reply) = 0;
  /// This fill will be called for once its slot is free.
  virtual void foresee(const protocol::Fill& /*fill*/) {}
  /// After a copy that failed or was abandoned.
  virtual void reset() = 0;

  /// In this copy, where weights are streamed.
  virtual std::optional<protocol::Streamed> streamed() const { return std::nullopt; }
  /// Those whom the weights pass, to follow the trainer's name in an error.
  virtual std::string way() const { return {}; }
};

/// The trainer on this device, which writes to the staging buffer itself.
class LocalSource final : public WeightSource {
 public:
  explicit LocalSource(Peers& peers) : peers_(peers) {}

  void open(const std::optional<protocol::Itinerary>& itinerary, OnReply on_reply) override {
    if (itinerary && !itinerary->from_trainers) {
      on_reply(
          protocol::Error{protocol::ErrorCode::failed, "its own trainer cannot be read between updates"});
    } else {
      on_reply(protocol::Ok{});
    }
  }
  void call(protocol::Message request, OnReply on_reply) override {
    peers_.call(protocol::PeerRole::trainer, std::move(request), std::move(on_reply));
  }
  void reset() override {}

 private:
  Peers& peers_;
};

}  // namespace baton::worker
