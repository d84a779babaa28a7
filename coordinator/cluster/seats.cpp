#include "coordinator/cluster/seats.hpp"

#include <fmt/core.h>

#include "protocol/link.hpp"

namespace baton::cluster {

using namespace protocol;

void Seats::receive(Instant now, int device, const Envelope& envelope) {
  const Message& body = envelope.body;
  const auto* hello = std::get_if<Hello>(&body);
  if (hello != nullptr && envelope.id && !seats_[device].expiry) {
    send(device, Envelope::reply(*envelope.id, Ok{}));
    greet(now, device, *hello);
  } else if (!seats_[device].expiry) {
    return;
  } else if (envelope.reply_to == seats_[device].request && std::holds_alternative<Ok>(body)) {
    on_answer(device);
  } else if (std::holds_alternative<Heartbeat>(body) && envelope.id) {
    renew(now, device);
    send(device, Envelope::reply(*envelope.id, Ok{}));
  } else if (const auto* exited = std::get_if<ProcessExited>(&body)) {
    on_exit(device, exited->clean, exited->how, exited->killed);
  } else if (const auto* leaving = std::get_if<Leaving>(&body); leaving != nullptr && leaving->preempted) {
    events_.emplace_back(core::Interrupted{"SIGTERM"});
  } else if (leaving != nullptr) {
    vacate(device, /*for_good=*/true, "was taken out of the job");
  } else if (auto answer =
                 refusal(envelope, fmt::format("'{}' is not expected from a keeper", type_of(body)))) {
    send(device, std::move(*answer));
  }
}

void Seats::greet(Instant now, int device, const Hello& hello) {
  Seat& seat = seats_[device];
  seat.host = hello.address && !hello.address->host.empty() ? hello.address->host : "an unnamed host";
  renew(now, device);
  if (closed_) {
    ask(device, Leave{});
    return;
  }
  events_.emplace_back(core::Joined{device});
  if (seat.worker == Worker::wanted) {
    launch(device);
  }
}

void Seats::renew(Instant now, int device) {
  std::optional<Instant>& expiry = seats_[device].expiry;
  if (expiry) {
    expiries_.erase({*expiry, device});
  }
  expiry = now + lease_;
  expiries_.emplace(*expiry, device);
}

void Seats::on_answer(int device) {
  Seat& seat = seats_[device];
  if (closed_) {
    vacate(device, /*for_good=*/true, "has ended with the job");
  } else if (seat.worker == Worker::stopping) {
    seat.worker = Worker::absent;
    events_.emplace_back(core::Gone{{PeerRole::worker, device}});
  }
}

void Seats::on_exit(int device, bool clean, const std::string& how, bool killed) {
  if (Seat& seat = seats_[device]; seat.worker == Worker::running) {
    seat.worker = Worker::exited;
    events_.emplace_back(
        core::Exited{{PeerRole::worker, device}, clean, fmt::format("on {} {}", seat.host, how), killed});
  }
}

void Seats::vacate(int device, bool for_good, const std::string& how) {
  Seat& seat = seats_[device];
  expiries_.erase({*std::exchange(seat.expiry, std::nullopt), device});
  effects_.emplace_back(Vacate{device});
  events_.emplace_back(core::Left{device, for_good});
  on_exit(device, /*clean=*/false, how, /*killed=*/true);
  if (seat.worker == Worker::stopping) {
    dismiss(device);
  }
}

void Seats::tick(Instant now) {
  while (!expiries_.empty() && expiries_.begin()->first <= now) {
    vacate(expiries_.begin()->second, /*for_good=*/false,
           fmt::format("was cut off, and silent for {}s (cluster.lease)", to_seconds(lease_)));
  }
}

void Seats::launch(int device) {
  Seat& seat = seats_[device];
  seat.worker = seat.expiry ? Worker::running : Worker::wanted;
  if (seat.expiry) {
    send(device, Envelope::notice(StartWorker{}));
  }
}

void Seats::dismiss(int device) {
  const Peer worker{PeerRole::worker, device};
  std::erase_if(events_, [&](const core::Event& event) {
    const auto* exited = std::get_if<core::Exited>(&event);
    return exited != nullptr && exited->peer == worker;
  });
  Seat& seat = seats_[device];
  seat.worker = seat.expiry ? Worker::stopping : Worker::absent;
  if (seat.expiry) {
    ask(device, StopWorker{});
  } else {
    events_.emplace_back(core::Gone{worker});
  }
}

void Seats::strike(int device, Blow blow) {
  if (seats_[device].worker == Worker::running) {
    send(device, Envelope::notice(Strike{PeerRole::worker, blow}));
  }
}

void Seats::close() {
  closed_ = true;
  for (const auto& [expiry, device] : expiries_) {
    ask(device, Leave{});
  }
}

std::optional<core::Event> Seats::take_event() {
  if (events_.empty() || closed_) {
    return std::nullopt;
  }
  core::Event event = std::move(events_.front());
  events_.pop_front();
  return event;
}

std::optional<Instant> Seats::next_tick() const {
  if (!events_.empty() && !closed_) {
    return Instant{};
  }
  return expiries_.empty() ? std::nullopt : std::optional(expiries_.begin()->first);
}

void Seats::ask(int device, Message request) {
  seats_[device].request = last_request_ = next(last_request_);
  send(device, Envelope::request(last_request_, std::move(request)));
}

void Seats::send(int device, Envelope envelope) {
  effects_.emplace_back(core::Send{{PeerRole::keeper, device}, std::move(envelope)});
}

}  // namespace baton::cluster
