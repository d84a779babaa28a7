#include "protocol/roster.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::protocol {

void Roster::expect(Peer peer, Succession succession) { seats_[peer].expected = succession; }

void Roster::dismiss(Peer peer) {
  if (const auto seat = seats_.find(peer); seat != seats_.end()) {
    seat->second.expected.reset();
    vacate(seat->second);
  }
}

std::optional<Roster::Visit> Roster::visit_of(Peer peer) const {
  const auto route = route_of(peer);
  return route ? std::optional(connections_.at(*route).visit) : std::nullopt;
}

std::optional<Route> Roster::route_of(Peer peer) const {
  const auto seat = seats_.find(peer);
  return seat == seats_.end() ? std::nullopt : seat->second.route;
}

Roster::Intake Roster::receive(const Route& route, Decoded message) {
  const auto found = connections_.find(route);
  if (found == connections_.end()) {
    return meet(route, std::move(message));
  }
  auto [deliver, send_back] = found->second.link.receive(std::move(message));
  return {found->second.visit.peer, std::move(deliver), std::move(send_back)};
}

std::optional<Route> Roster::send(Peer peer, const Envelope& envelope, std::size_t bytes) {
  auto route = route_of(peer);
  if (route) {
    connections_.at(*route).link.note_sent(envelope, bytes);
  }
  return route;
}

Roster::Intake Roster::meet(const Route& route, Decoded message) {
  const auto& [incarnation, envelope] = message;
  const auto* hello = std::get_if<Hello>(&envelope.body);
  if (hello == nullptr || !envelope.id) {
    return {.send_back = refusal(envelope, "the first request on a connection must be hello")};
  }
  const Peer peer{hello->role, hello->index};
  const auto found = seats_.find(peer);
  if (found == seats_.end()) {
    return {.send_back = refusal(envelope, fmt::format("{} is not expected", name_of(peer)))};
  }
  Seat& seat = found->second;
  if (const auto reason = objection(seat, incarnation)) {
    if (!seat.expected) {
      // It was dismissed before its hello came.
      bar(seat, incarnation);
    }
    return {.send_back = refusal(envelope, fmt::format("{} {}", name_of(peer), *reason))};
  }
  vacate(seat);
  seat.route = route;
  Link& link = connections_.emplace(route, Connection{{peer, ++visits_}, incarnation}).first->second.link;
  return {.from = peer, .deliver = link.receive(std::move(message)).deliver};
}

/// The incarnation check: why a hello is not accepted.
std::optional<std::string_view> Roster::objection(const Seat& seat, const std::string& incarnation) const {
  if (std::ranges::find(seat.former, incarnation) != seat.former.end()) {
    return "was dismissed";
  }
  if (!seat.expected) {
    return "is not expected";
  }
  if (seat.route &&
      (seat.expected == Succession::refused || connections_.at(*seat.route).incarnation == incarnation)) {
    return "has joined already";
  }
  return std::nullopt;
}

void Roster::vacate(Seat& seat) {
  if (seat.route) {
    bar(seat, connections_.extract(*seat.route).mapped().incarnation);
    seat.route.reset();
  }
}

void Roster::bar(Seat& seat, const std::string& incarnation) {
  if (std::ranges::find(seat.former, incarnation) == seat.former.end()) {
    seat.former.push_back(incarnation);
  }
  if (seat.former.size() > kRememberedIncarnations) {
    seat.former.pop_front();
  }
}

}  // namespace baton::protocol
