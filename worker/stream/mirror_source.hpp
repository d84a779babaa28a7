#pragma once

#include "worker/stream/links.hpp"
#include "worker/stream/reader.hpp"
#include "worker/weight_source.hpp"

namespace baton::worker::stream {

/// Another worker, where weights are streamed. Its trainer's weights are read from this host's mirror, and
/// its engine's scales come in its replies.
class MirrorSource final : public WeightSource {
 public:
  MirrorSource(int own, int source, const Directory& directory, Links& links, Reader& reader)
      : own_(own), source_(source), directory_(directory), links_(links), reader_(reader) {}

  void open(const std::optional<protocol::Itinerary>& itinerary, OnReply on_reply) override;
  void call(protocol::Message request, OnReply on_reply) override;
  void foresee(const protocol::Fill& fill) override;
  void reset() override { copy_.reset(); }
  std::optional<protocol::Streamed> streamed() const override;
  std::string way() const override;

 private:
  /// The chunks of one bucket.
  struct Hold {
    Reader::Digests digests;
    bool is_answered = false;
    std::optional<std::string> failure;
    /// Both are set once the bucket's slot is free.
    protocol::Fill fill;
    OnReply on_reply;
  };
  struct Copy {
    protocol::Itinerary itinerary;
    std::vector<protocol::Address> route;
    std::map<std::uint64_t, Hold> holds;
    protocol::Streamed streamed{};
  };

  /// Wraps a continuation so that it is dropped if the copy has ended by then.
  OnReply while_current(OnReply continuation) const;

  void offer(const protocol::OfferWeights& request, OnReply on_reply);
  protocol::Message take_offer(protocol::Message reply);
  void take_held(std::uint64_t bucket, protocol::Message reply);
  void fill(protocol::Fill fill, OnReply on_reply);
  void read(std::uint64_t bucket);
  void fill_scales(const protocol::Fill& fill, const OnReply& on_reply);

  int own_;
  int source_;
  const Directory& directory_;
  Links& links_;
  Reader& reader_;
  std::shared_ptr<View> view_;
  std::shared_ptr<Copy> copy_;
};

}  // namespace baton::worker::stream
