#include "worker/relay.hpp"

#include <fmt/core.h>

#include "worker/staging.hpp"

namespace baton::worker {
namespace {

using namespace protocol;

auto answer_with(Message success, OnReply answer) {
  return [success = std::move(success),
          answer = std::move(answer)](const process::Background::Failure& failure) {
    answer(failure ? Error{ErrorCode::failed, *failure} : success);
  };
}

}  // namespace

Relay::Relay(process::Loop& loop, Peers& peers, MemoryServer& memory, const Start& settings)
    : peers_(peers),
      memory_socket_(memory.path()),
      bytes_per_feed_(kSlots * settings.bucket_bytes),
      staging_(memory::reserve_region(settings.device, settings.feeds.size() * bytes_per_feed_)) {
  memory.offer("staging", {staging_->allocate(), staging_->size()});
  for (const int worker : settings.feeds) {
    const auto place =
        feeds_.try_emplace(worker, loop, make_transport(settings.device, *staging_, memory_socket_),
                           from_seconds(settings.timeout_s), feeds_.size() * bytes_per_feed_);
    peers.serve({PeerRole::worker, worker},
                [this, &feed = place.first->second](Message request, const OnReply& answer) {
                  serve(feed, std::move(request), answer);
                });
  }
}

void Relay::serve(Feed& feed, Message request, const OnReply& answer) {
  if (const auto* open = std::get_if<OpenTransport>(&request)) {
    ++feed.openings;
    feed.lane.reset();
    feed.lane.run(
        [ticket = open->ticket](Transport& transport, const Patience& patience) {
          transport.open_as_sender(ticket, patience);
        },
        answer_with(Ok{}, answer));
  } else if (auto* offer = std::get_if<OfferWeights>(&request)) {
    offer->memory_socket = memory_socket_;
    peers_.call(PeerRole::trainer, std::move(request), answer);
  } else if (auto* fill = std::get_if<Fill>(&request)) {
    forward(feed, std::move(*fill), answer);
  } else {
    answer(Error{ErrorCode::refused, fmt::format("a relay does not serve '{}'", type_of(request))});
  }
}

void Relay::forward(Feed& feed, Fill fill, const OnReply& answer) {
  const auto extent = extent_of(fill, bytes_per_feed_);
  if (!extent) {
    answer(Error{ErrorCode::refused, fmt::format("bucket {} does not fit its slots", fill.bucket)});
    return;
  }
  shift(fill, feed.base);
  const auto send = [from = staging_->data() + feed.base + extent->offset, extent = *extent](
                        Transport& transport, const Patience& patience) {
    transport.send(from, extent.offset, extent.bytes, patience);
  };
  peers_.call(PeerRole::trainer, std::move(fill),
              [&feed, openings = feed.openings, send, answer](Message reply) {
                if (openings != feed.openings) {
                  answer(Error{ErrorCode::refused, "the transport has been opened anew"});
                } else if (std::holds_alternative<Filled>(reply)) {
                  feed.lane.run(send, answer_with(std::move(reply), answer));
                } else {
                  answer(std::move(reply));
                }
              });
}

}  // namespace baton::worker
