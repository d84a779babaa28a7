#include "tests/simulation/coordinator.hpp"

namespace baton::simulation {

using namespace protocol;

void Coordinator::launch_keeper(int device) { world_.spawn<Keeper>(*this, nullptr, device); }

void Coordinator::receive(Keeper::Visit visit, const Envelope& envelope) {
  const int device = visit.keeper->peer().index;
  const bool is_hello = std::holds_alternative<Hello>(envelope.body);
  if (is_hello && !seated_.contains(device)) {
    seated_.emplace(device, visit);
  } else if (is_hello || !seated_.contains(device) || seated_.at(device) != visit) {
    return;
  }
  seats_->receive(world_.timeline.now(), device, envelope);
  tell_of_seats();
}

void Coordinator::tell_of_seats() {
  carry_out_for_seats();
  while (auto event = is_alive() ? seats_->take_event() : std::nullopt) {
    handle(std::move(*event));
  }
}

void Coordinator::carry_out_for_seats() {
  for (cluster::Seats::Effect& effect : seats_->take_effects()) {
    if (auto* send = std::get_if<core::Send>(&effect)) {
      const auto [keeper, number] = seated_.at(send->peer.index);
      keeper->send_to_keeper(number, std::move(send->envelope));
    } else {
      seated_.erase(std::get<cluster::Seats::Vacate>(effect).device);
    }
  }
  if (const auto due = seats_->next_tick(); due && *due < seats_alarm_) {
    seats_alarm_ = *due;
    at(*due, [this, due = *due] {
      if (due == seats_alarm_) {
        seats_alarm_ = Instant::max();
        seats_->tick(world_.timeline.now());
        tell_of_seats();
      }
    });
  }
}

}  // namespace baton::simulation
