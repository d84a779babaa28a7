#include "tests/simulation/client.hpp"

#include "tests/simulation/coordinator.hpp"

namespace baton::simulation {

using namespace protocol;

Client::Client(World& world, Peer peer, Span start_up)
    : Process(world, peer), incarnation_(world.new_incarnation()) {
  after({}, [this, peer, start_up] {
    const Luck luck = world_.meet(Site::in, peer, "launch", start_up);
    after(luck.time,
          [this, luck] { luck.kind == Kind::fail ? exit({false, "exited with status 1"}) : ask(hello()); });
  });
}

Hello Client::hello() const {
  Hello hello{peer().role, peer().index};
  if (hello.role == PeerRole::worker && world_.shape.host_size > 0) {
    hello.address = {hello.index, fmt::format("host {}", world_.host_of(hello.index)), incarnation_};
  }
  return hello;
}

void Client::send_to_client(Envelope envelope) { transmit(Site::to, std::move(envelope)); }

void Client::echo() {
  if (last_sent_) {
    world_.judge.notice_disturbed();
    arrive(Site::from, {}, Envelope::request(RequestId{1}, hello()));
    arrive(Site::from, {}, *last_sent_);
  }
}

void Client::ask(Message request) {
  last_request_ = next(last_request_);
  awaits_reply_ = true;
  send(Envelope::request(last_request_, std::move(request)));
}

void Client::reply(RequestId id, Message body) { send(Envelope::reply(id, std::move(body))); }

void Client::send(Envelope envelope) {
  if (is_alive()) {
    link_.note_sent(envelope);
    last_sent_ = envelope;
    transmit(Site::from, std::move(envelope));
  }
}

void Client::receive(Envelope envelope) {
  auto [message, answer] = link_.receive({"coordinator", std::move(envelope)});
  if (answer) {
    transmit(Site::from, std::move(*answer));
  }
  if (!message) {
    return;
  }
  if (message->id) {
    on_request(*message->id, std::move(message->body));
  } else if (!message->reply_to) {
    on_notice(message->body);
  } else if (message->reply_to == last_request_ && std::exchange(awaits_reply_, false)) {
    on_reply(message->body);
  }
}

void Client::transmit(Site direction, Envelope envelope) {
  const Luck luck = world_.meet(direction, peer(), type_of(envelope.body), kWire);
  if (const auto* error = std::get_if<Error>(&envelope.body);
      error != nullptr && world_.judge.shows(Detail::everything)) {
    world_.show("  " + error->message);
  }
  if (luck.kind && luck.kind != Kind::stall && !envelope.id) {
    // A reply that passes the notices before it, or comes again, disturbs them as well.
    world_.judge.notice_disturbed();
  }
  if ((luck.kind == Kind::lose || luck.kind == Kind::reorder) &&
      std::holds_alternative<Generate>(envelope.body)) {
    world_.judge.samples().lose_a_request();
  }
  if (luck.kind == Kind::lose) {
    return;
  }
  Instant& last = last_arrivals_[direction == Site::to ? 0 : 1];
  last = std::max(last, world_.timeline.now() + luck.time);
  if (peer().role != PeerRole::task) {
    const int index = peer().index;
    last = std::max(
        last, world_.reachable_at(peer().role == PeerRole::trainer ? world_.setup.placement.device_of(index)
                                                                   : index));
  }
  if (luck.kind == Kind::repeat) {
    arrive(direction, last + luck.length, envelope);
  }
  arrive(direction, luck.kind == Kind::reorder ? last + luck.length : last, std::move(envelope));
}

void Client::arrive(Site direction, Instant due, Envelope envelope) {
  if (direction == Site::to) {
    at(due, [this, envelope = std::move(envelope)]() mutable { receive(std::move(envelope)); });
  } else {
    world_.coordinator().at(due, [this, envelope = std::move(envelope)]() mutable {
      world_.coordinator().receive(*this, std::move(envelope));
    });
  }
}

}  // namespace baton::simulation
