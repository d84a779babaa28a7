#pragma once

#include <optional>

#include "worker/transport/lane.hpp"
#include "worker/weight_source.hpp"

namespace baton::worker {

/// A trainer or an engine rank on another device, reached through that device's worker and its Relay.
class RemoteSource final : public WeightSource {
 public:
  RemoteSource(process::Loop& loop, int index, std::function<protocol::Endpoint()> relay_endpoint,
               std::unique_ptr<Transport> transport, protocol::Duration timeout);

  void open(const std::optional<protocol::Itinerary>& itinerary, OnReply on_reply) override;
  void call(protocol::Message request, OnReply on_reply) override;
  void reset() override;

 private:
  /// Replies when both ends have done their halves, or as soon as one has failed.
  void on_both_ends(protocol::Message theirs, Lane::Work ours, OnReply on_reply);
  void ask(protocol::Message request, OnReply on_reply);

  process::Loop& loop_;
  int index_;
  /// Not known before the first update, in a job across hosts.
  std::function<protocol::Endpoint()> relay_endpoint_;
  Lane lane_;
  bool open_ = false;
  /// Tells an opening that is still wanted from one that a reset has overtaken.
  std::uint64_t resets_ = 0;
  std::uint64_t uplink_resets_ = 0;
  PendingCalls calls_;
  /// Made at the first update, by when the other worker expects it.
  std::optional<protocol::Uplink> uplink_;
};

}  // namespace baton::worker
