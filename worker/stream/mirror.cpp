#include "worker/stream/mirror.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "protocol/envelope.hpp"

namespace baton::worker::stream {

using namespace protocol;

std::string name_of(const Address& address) {
  return fmt::format("worker {} on {}", address.worker, address.host);
}

std::vector<Mirror::Effect> Mirror::handle(Event event) {
  std::visit([this](auto& alternative) { on(std::move(alternative)); }, event);
  fetch();
  return std::exchange(effects_, {});
}

void Mirror::on(Asked asked) {
  if (auto* order = std::get_if<OfferMirror>(&asked.request)) {
    follow(asked.ticket, std::move(*order));
  } else if (const auto* hold = std::get_if<HoldChunks>(&asked.request)) {
    await(asked.ticket, {*hold}, hold->round, hold->chunks);
  } else {
    const auto& send = std::get<SendChunk>(asked.request);
    await(asked.ticket, {send}, send.round, {&send.chunk, 1});
  }
}

void Mirror::follow(Ticket ticket, OfferMirror order) {
  const bool is_new = !order_ || order.round > order_->round;
  if (!is_new && order.round < order_->round) {
    return refuse(ticket, gone_on(order.round));
  }
  if (!is_new && order.version != order_->version) {
    return refuse(ticket, fmt::format("{} has version {} in round {}, not {}", holder_, order_->version,
                                      order.round, order.version));
  }
  if (order.upstream.empty() && !order.from_trainers && (is_new || !offered_)) {
    return refuse(ticket, fmt::format("{} did not read its trainer in round {}", holder_, order.round));
  }
  const std::optional<OfferMirror> before = std::exchange(order_, order);
  if (is_new) {
    fail_all(gone_on(before ? before->round : 0));
    for (ChunkState& chunk : chunks_) {
      chunk.stage = Stage::lacking;
    }
    in_flight_ = 0;
    offered_ = false;
    uncounted_ = {};
  } else if (order.upstream != before->upstream || order.from_trainers != before->from_trainers) {
    lose_contact();
  }
  if (offered_) {
    satisfy(ticket, {std::move(order)});
  } else {
    waiters_.emplace(ticket, Waiter{std::move(order)});
  }
}

void Mirror::await(Ticket ticket, Waiter waiter, std::uint64_t round, std::span<const std::uint64_t> chunks) {
  if (order_ && round < order_->round) {
    return refuse(ticket, gone_on(round));
  }
  if (!offered_ || round != order_->round) {
    return refuse(ticket, fmt::format("{} has not been offered round {}", holder_, round));
  }
  if (std::ranges::any_of(chunks, [this](std::uint64_t index) { return index >= chunks_.size(); })) {
    return refuse(ticket, fmt::format("{} has a mirror of only {} chunks", holder_, chunks_.size()));
  }
  for (const std::uint64_t index : chunks) {
    ChunkState& chunk = chunks_[index];
    if (chunk.stage == Stage::lacking) {
      chunk.stage = Stage::queued;
      queue_.push_back(index);
    }
    if (chunk.stage != Stage::held) {
      chunk.waiters.push_back(ticket);
      ++waiter.lacking;
    }
  }
  if (waiter.lacking == 0) {
    satisfy(ticket, waiter);
  } else {
    waiters_.emplace(ticket, std::move(waiter));
  }
}

void Mirror::fetch() {
  if (contact_ == Contact::none && !waiters_.empty() && (!offered_ || !queue_.empty())) {
    if (order_->upstream.empty() && !order_->from_trainers) {
      return fail_all(fmt::format("{} did not read all of this from its trainer in round {}, and may not now",
                                  holder_, order_->round));
    }
    OfferMirror order = *order_;
    order.upstream.erase(order.upstream.begin(), order.upstream.begin() + (order.upstream.empty() ? 0 : 1));
    order.known_revision = offer_ ? std::optional(offer_->revision) : std::nullopt;
    contact_ = Contact::asked;
    ask(std::nullopt, std::move(order));
  }
  for (; contact_ == Contact::made && in_flight_ < kMaxChunksInFlight && !queue_.empty();
       queue_.pop_front()) {
    const std::uint64_t index = queue_.front();
    chunks_[index].stage = Stage::fetching;
    ++in_flight_;
    ask(index, SendChunk{order_->source, order_->round, index, chunks_[index].content});
  }
}

void Mirror::ask(std::optional<std::uint64_t> chunk, Message request) {
  effects_.emplace_back(Ask{{epoch_, chunk, chunk && chunks_[*chunk].content},
                            order_->upstream.empty() ? std::nullopt : std::optional(order_->upstream.front()),
                            std::move(request)});
}

void Mirror::on(Replied replied) {
  if (replied.errand.epoch != epoch_) {
    return;
  }
  auto* offer = std::get_if<Offer>(&replied.reply);
  auto* chunk = std::get_if<Chunk>(&replied.reply);
  if (offer != nullptr && !replied.errand.chunk) {
    take_offer(std::move(*offer));
  } else if (chunk != nullptr && replied.errand.chunk) {
    take_chunk(replied.errand, std::move(*chunk));
  } else {
    fail_all(failure_in(replied.reply));
  }
}

void Mirror::take_offer(Offer offer) try {
  if (offer_ && offer.revision == offer_->revision) {
    offer_->probe = std::move(offer.probe);
  } else if (offered_ || !offer.tensors) {
    throw std::invalid_argument("they are not listed, or not those that the round began with");
  } else {
    image_ = Image(*offer.tensors);
    chunks_.assign(image_.chunks(), {});
    offer_ = std::move(offer);
    effects_.emplace_back(LayOut{image_});
  }
  contact_ = Contact::made;
  if (!std::exchange(offered_, true)) {
    for (const auto& [ticket, waiter] : std::exchange(waiters_, {})) {
      satisfy(ticket, waiter);
    }
  }
} catch (const std::invalid_argument& error) {
  fail_all(fmt::format("{} cannot mirror the tensors of {}: {}", holder_, upstream_name(), error.what()));
}

void Mirror::take_chunk(const Errand& errand, Chunk chunk) {
  const std::uint64_t index = *errand.chunk;
  if (chunk.base && !errand.may_be_delta) {
    return fail_all(
        fmt::format("{} sent a delta where {} asked for all of chunk {}", upstream_name(), holder_, index));
  }
  if (!order_->upstream.empty()) {
    uncounted_.bytes += std::span(chunk.words).size_bytes();
  }
  chunks_[index].stage = Stage::storing;
  const Delivery delivery{
      order_->round, offer_->revision, index, {order_->version, chunk.digest}, chunk.base.has_value()};
  effects_.emplace_back(Store{delivery, std::move(chunk)});
}

void Mirror::on(const Stored& stored) {
  const auto& [round, revision, index, content, is_delta] = stored.delivery;
  if (revision != offer_->revision) {
    return;
  }
  ChunkState& chunk = chunks_[index];
  chunk.content = stored.failure ? std::nullopt : std::optional(content);
  if (round != order_->round) {
    return;
  }
  --in_flight_;
  if (!stored.failure) {
    chunk.stage = Stage::held;
    uncounted_.full_bytes += order_->upstream.empty() ? 0 : image_.words_in(index) * sizeof(std::uint64_t);
    for (const Ticket ticket : std::exchange(chunk.waiters, {})) {
      if (--waiters_.at(ticket).lacking == 0) {
        satisfy(ticket, waiters_.extract(ticket).mapped());
      }
    }
  } else if (chunk.waiters.empty()) {
    chunk.stage = Stage::lacking;
  } else if (is_delta) {
    chunk.stage = Stage::queued;
    queue_.push_front(index);
  } else {
    chunk.stage = Stage::lacking;
    fail_all(
        fmt::format("{} cannot keep chunk {} from {}: {}", holder_, index, upstream_name(), *stored.failure));
  }
}

void Mirror::satisfy(Ticket ticket, const Waiter& waiter) {
  if (const auto* order = std::get_if<OfferMirror>(&waiter.request)) {
    const bool known = order->known_revision == offer_->revision;
    effects_.emplace_back(
        Answer{ticket, Offer{offer_->revision, known ? std::nullopt : offer_->tensors, offer_->probe}});
  } else if (const auto* hold = std::get_if<HoldChunks>(&waiter.request)) {
    ChunksHeld held{.streamed = std::exchange(uncounted_, {})};
    for (const std::uint64_t index : hold->chunks) {
      held.digests.push_back(chunks_[index].content->digest);
    }
    effects_.emplace_back(Answer{ticket, std::move(held)});
  } else {
    effects_.emplace_back(Give{ticket, std::get<SendChunk>(waiter.request)});
  }
}

void Mirror::lose_contact() {
  ++epoch_;
  contact_ = Contact::none;
  for (std::uint64_t index = chunks_.size(); index-- > 0;) {
    if (chunks_[index].stage == Stage::fetching) {
      chunks_[index].stage = Stage::queued;
      queue_.push_front(index);
      --in_flight_;
    }
  }
}

void Mirror::fail_all(const std::string& reason) {
  lose_contact();
  for (const std::uint64_t index : std::exchange(queue_, {})) {
    chunks_[index].stage = Stage::lacking;
  }
  for (ChunkState& chunk : chunks_) {
    chunk.waiters.clear();
  }
  for (const auto& [ticket, waiter] : std::exchange(waiters_, {})) {
    refuse(ticket, reason);
  }
}

void Mirror::refuse(Ticket ticket, const std::string& reason) {
  effects_.emplace_back(Answer{ticket, Error{ErrorCode::failed, reason}});
}

std::string Mirror::gone_on(std::uint64_t from_round) const {
  return fmt::format("{} has gone on from round {} to round {}", holder_, from_round, order_->round);
}

std::string Mirror::upstream_name() const {
  return order_->upstream.empty() ? "its trainer" : name_of(order_->upstream.front());
}

}  // namespace baton::worker::stream
