#include "worker/stream/links.hpp"

#include <fmt/core.h>

#include "worker/stream/mirror.hpp"

namespace baton::worker::stream {
namespace {

using namespace protocol;

/// Silence is found within one beat more, which is half of the timeout, so before the phase's own deadline.
constexpr int kPercentOfTimeout = 40;
constexpr int kBeats = 4;

}  // namespace

RequestId Links::Link::send(Message request) {
  last_id = next(last_id);
  uplink->send(Envelope::request(last_id, std::move(request)));
  return last_id;
}

Links::Links(process::Loop& loop, int index, const Directory& directory, Duration timeout)
    : loop_(loop),
      index_(index),
      directory_(directory),
      patience_(timeout / 100 * kPercentOfTimeout),
      pulse_(loop),
      chores_(loop) {}

void Links::call(const Address& to, Message request, OnReply on_reply) {
  place(to, {std::move(request), std::move(on_reply)});
}

void Links::place(const Address& to, Call call) {
  try {
    Link& link = link_to(to);
    const RequestId id = link.send(call.request);
    link.calls.emplace(id, std::move(call));
    schedule_beat();
  } catch (const std::exception& error) {
    fail(std::move(call), fmt::format("{} cannot be reached: {}", name_of(to), error.what()));
  }
}

Links::Link& Links::link_to(const Address& address) {
  if (const auto found = links_.find(address.worker); found != links_.end()) {
    if (found->second->address == address) {
      return *found->second;
    }
    const std::string reason = name_of(found->second->address) + " was replaced";
    for (auto& [id, call] : close(address.worker)) {
      fail(std::move(call), reason);
    }
  }
  auto link = std::make_unique<Link>();
  link->address = address;
  link->uplink.emplace(loop_.io(), directory_.endpoint_of(address),
                       [this, &own = *link](Envelope envelope) { receive(own, std::move(envelope)); });
  link->send(Hello{PeerRole::worker, index_});
  return *links_.emplace(address.worker, std::move(link)).first->second;
}

void Links::receive(Link& link, Envelope envelope) {
  if (link.is_closed || !envelope.reply_to) {
    return;
  }
  link.unanswered_beats = 0;
  const auto* error = std::get_if<Error>(&envelope.body);
  if (error != nullptr && error->code == ErrorCode::refused) {
    // ZeroMQ connects again by itself, and the far end then knows neither us nor what we had asked.
    for (auto& [id, call] : close(link.address.worker)) {
      if (std::exchange(call.is_repeat, true)) {
        fail(std::move(call), fmt::format("{} refused: {}", name_of(link.address), error->message));
      } else {
        place(link.address, std::move(call));
      }
    }
  } else if (auto call = link.calls.extract(*envelope.reply_to)) {
    call.mapped().on_reply(std::move(envelope.body));
  }
}

void Links::schedule_beat() {
  if (!std::exchange(is_beating_, true)) {
    pulse_.set(Clock::now() + patience_ / kBeats, [this] { beat(); });
  }
}

void Links::beat() {
  is_beating_ = false;
  std::vector<Address> silent;
  for (const auto& [worker, link] : links_) {
    if (link->calls.empty()) {
      continue;
    }
    if (link->unanswered_beats++ == kBeats) {
      silent.push_back(link->address);
    } else {
      link->send(Heartbeat{});
      schedule_beat();
    }
  }
  for (const Address& address : silent) {
    for (auto& [id, call] : close(address.worker)) {
      fail(std::move(call), fmt::format("{} has not answered worker {} for {}s ({}% of update.timeout)",
                                        name_of(address), index_, to_seconds(patience_), kPercentOfTimeout));
    }
  }
}

std::map<RequestId, Links::Call> Links::close(int worker) {
  Link& link = *closed_.emplace_back(std::move(links_.extract(worker).mapped()));
  link.is_closed = true;
  schedule_chores();
  return std::exchange(link.calls, {});
}

void Links::fail(Call call, std::string reason) {
  failed_.emplace_back(std::move(call.on_reply), std::move(reason));
  schedule_chores();
}

void Links::schedule_chores() {
  chores_.set(Clock::now(), [this] {
    closed_.clear();
    for (const auto& [on_reply, reason] : std::exchange(failed_, {})) {
      on_reply(Error{ErrorCode::failed, reason});
    }
  });
}

}  // namespace baton::worker::stream
