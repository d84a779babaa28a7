#include "worker/remote_source.hpp"

#include <limits>

#include "worker/staging.hpp"

namespace baton::worker {

using namespace protocol;
using Failure = process::Background::Failure;

RemoteSource::RemoteSource(process::Loop& loop, int index, std::function<Endpoint()> relay_endpoint,
                           std::unique_ptr<Transport> transport, Duration timeout)
    : loop_(loop),
      index_(index),
      relay_endpoint_(std::move(relay_endpoint)),
      lane_(loop, std::move(transport), timeout) {}

void RemoteSource::call(Message request, OnReply on_reply) {
  const auto* scales = std::get_if<FillScales>(&request);
  if (const auto* fill = scales != nullptr ? &scales->fill : std::get_if<Fill>(&request)) {
    const Extent extent = extent_of(*fill, std::numeric_limits<std::uint64_t>::max()).value();
    on_both_ends(
        std::move(request),
        [extent](Transport& transport, const Patience& patience) {
          transport.receive(extent.offset, extent.bytes, patience);
        },
        std::move(on_reply));
  } else {
    ask(std::move(request), std::move(on_reply));
  }
}

void RemoteSource::reset() {
  open_ = false;
  ++resets_;
  lane_.reset();
}

void RemoteSource::open(const std::optional<Itinerary>& itinerary, OnReply on_reply) {
  if (itinerary && !itinerary->from_trainers) {
    on_reply(Error{ErrorCode::failed, "only streamed weights can be had between updates"});
    return;
  }
  if (open_) {
    on_reply(Ok{});
    return;
  }
  const auto opened = [this, resets = resets_, on_reply = std::move(on_reply)](Message reply) {
    open_ = resets == resets_ ? std::holds_alternative<Ok>(reply) : open_;
    on_reply(std::move(reply));
  };
  const auto ticket = std::make_shared<std::string>();
  lane_.run([ticket](Transport& transport, const Patience&) { *ticket = transport.make_ticket(); },
            [this, resets = resets_, ticket, opened](const Failure& failure) {
              if (failure) {
                opened(Error{ErrorCode::failed, *failure});
              } else if (resets == resets_) {
                // After a failure, ZeroMQ may have connected again unseen, and a new connection needs a
                // hello.
                if (std::exchange(uplink_resets_, resets) != resets) {
                  uplink_.reset();
                }
                on_both_ends(
                    OpenTransport{*ticket},
                    [ticket](Transport& transport, const Patience& patience) {
                      transport.open_as_receiver(*ticket, patience);
                    },
                    opened);
              }
            });
}

void RemoteSource::on_both_ends(Message theirs, Lane::Work ours, OnReply on_reply) {
  struct Halves {
    OnReply on_reply;
    std::optional<Message> reply;
    bool ours_done = false;

    void settle() {
      if (on_reply && reply && (ours_done || std::holds_alternative<Error>(*reply))) {
        std::exchange(on_reply, nullptr)(std::move(*reply));
      }
    }
  };
  const auto halves = std::make_shared<Halves>(Halves{std::move(on_reply)});
  lane_.run(std::move(ours), [halves](const Failure& failure) {
    halves->ours_done = true;
    if (failure) {
      halves->reply = Error{ErrorCode::failed, *failure};
    }
    halves->settle();
  });
  ask(std::move(theirs), [halves](Message reply) {
    halves->reply = std::move(reply);
    halves->settle();
  });
}

void RemoteSource::ask(Message request, OnReply on_reply) {
  if (!uplink_) {
    uplink_.emplace(loop_.io(), relay_endpoint_(), [this](Envelope envelope) {
      if (envelope.reply_to) {
        calls_.settle(*envelope.reply_to, std::move(envelope.body));
      }
    });
    uplink_->send(calls_.begin(Hello{PeerRole::worker, index_}, [](const Message&) {}));
  }
  uplink_->send(calls_.begin(std::move(request), std::move(on_reply)));
}

}  // namespace baton::worker
