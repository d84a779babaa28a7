#include "worker/relay.hpp"

#include <fmt/core.h>

namespace baton::worker {
namespace {

using namespace protocol;
using Failure = process::Background::Failure;

/// A receiver is ready before it asks. One that has died must not hold a slot until the others' time is up
/// too.
constexpr int kSendsPerTimeout = 4;

auto answer_with(Message success, OnReply answer) {
  return [success = std::move(success), answer = std::move(answer)](const Failure& failure) {
    answer(failure ? Error{ErrorCode::failed, *failure} : success);
  };
}

}  // namespace

Relay::Relay(process::Loop& loop, Peers& peers, Staging& staging, ScaleShare* scales,
             std::string memory_socket, const Start& settings)
    : loop_(loop),
      peers_(peers),
      staging_(staging),
      scales_(scales),
      memory_socket_(std::move(memory_socket)),
      device_(settings.device),
      timeout_(from_seconds(settings.timeout_s)),
      has_trainer_(settings.trainer.has_value()) {
  for (std::uint64_t slot = 0; slot < kSlots; ++slot) {
    free_slots_.push_back(staging.relay_slot(slot));
  }
  for (const int worker : settings.feeds) {
    peers.serve({PeerRole::worker, worker},
                [this, &feed = feeds_[worker]](Message request, const OnReply& answer) {
                  serve(feed, std::move(request), answer);
                });
  }
}

void Relay::serve(Feed& feed, Message request, const OnReply& answer) {
  if (const auto* opening = std::get_if<OpenTransport>(&request)) {
    open(feed, opening->ticket, answer);
  } else if (auto* offer = std::get_if<OfferWeights>(&request); offer != nullptr && has_trainer_) {
    offer->memory_socket = memory_socket_;
    peers_.call(PeerRole::trainer, std::move(request), answer);
  } else if (auto* fill = std::get_if<Fill>(&request); fill != nullptr && has_trainer_) {
    enqueue({&feed, feed.openings, std::move(*fill), false, answer});
  } else if (auto* wanted = std::get_if<FillScales>(&request); wanted != nullptr && scales_ != nullptr) {
    // It waits without a slot, which this rank's own trainer may yet need to feed others.
    scales_->await(wanted->fill.version, [this, order = Order{&feed, feed.openings, wanted->fill, true,
                                                              answer}](const Failure& failure) {
      failure ? order.answer(Error{ErrorCode::failed, *failure}) : enqueue(order);
    });
  } else {
    answer(Error{ErrorCode::refused, fmt::format("this worker does not serve '{}'", type_of(request))});
  }
}

void Relay::open(Feed& feed, const std::string& ticket, const OnReply& answer) {
  ++feed.openings;
  try {
    if (!feed.lane) {
      feed.lane.emplace(loop_, make_transport(device_, *staging_.region, memory_socket_), timeout_);
    }
  } catch (const std::exception& error) {
    answer(Error{ErrorCode::failed, error.what()});
    return;
  }
  feed.lane->reset();
  feed.lane->run([ticket](Transport& transport,
                          const Patience& patience) { transport.open_as_sender(ticket, patience); },
                 answer_with(Ok{}, answer));
}

void Relay::enqueue(Order order) {
  if (!order.feed->lane || !extent_of(order.fill, staging_.bucket_bytes)) {
    order.answer(
        Error{ErrorCode::refused,
              fmt::format("bucket {} has no open transport, or does not fit a slot", order.fill.bucket)});
    return;
  }
  orders_.push_back(std::move(order));
  start_orders();
}

void Relay::start_orders() {
  while (!orders_.empty() && !free_slots_.empty()) {
    Order order = std::move(orders_.front());
    orders_.pop_front();
    const std::uint64_t slot = free_slots_.back();
    free_slots_.pop_back();
    start(std::move(order), slot);
  }
}

void Relay::start(Order order, std::uint64_t slot) {
  const Extent extent = extent_of(order.fill, staging_.bucket_bytes).value();
  move_pieces(order.fill, extent.offset, slot);
  const OnReply finish = [this, slot, answer = std::move(order.answer)](Message reply) {
    answer(std::move(reply));
    free_slots_.push_back(slot);
    start_orders();
  };
  const auto send = [from = staging_.region->data() + slot, extent, limit = timeout_ / kSendsPerTimeout](
                        Transport& transport, Patience patience) {
    patience.deadline = std::min(patience.deadline, Clock::now() + limit);
    transport.send(from, extent.offset, extent.bytes, patience);
  };
  OnReply on_filled = [feed = order.feed, opening = order.opening, send, finish](Message reply) {
    if (opening != feed->openings) {
      finish(Error{ErrorCode::refused, "the transport has been opened anew"});
    } else if (std::holds_alternative<Filled>(reply)) {
      feed->lane->run(send, answer_with(std::move(reply), finish));
    } else {
      finish(std::move(reply));
    }
  };
  if (order.of_scales) {
    scales_->fill(order.fill, on_filled);
  } else {
    peers_.call(PeerRole::trainer, std::move(order.fill), std::move(on_filled));
  }
}

}  // namespace baton::worker
