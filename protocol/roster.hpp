#pragma once

#include <deque>
#include <map>
#include <string>

#include "protocol/link.hpp"

namespace baton::protocol {

/// The transport's name for one connection.
using Route = std::string;

/// Whether the hello of a new incarnation takes the place of one that has joined.
enum class Succession { refused, allowed };

/// Who is heard at a listening end: a connection that has said hello as a peer that is expected.
class Roster {
 public:
  /// For each peer.
  static constexpr std::size_t kRememberedIncarnations = 256;

  /// One incarnation's stay as a peer. Two incarnations use the same request ids.
  struct Visit {
    Peer peer;
    std::uint64_t number;

    bool operator==(const Visit&) const = default;
  };
  struct Intake {
    /// Of `deliver`.
    Peer from{};
    std::optional<Envelope> deliver;
    /// Along the route that the message came by.
    std::optional<Envelope> send_back;
  };

  void expect(Peer peer, Succession succession = Succession::refused);
  /// The peer is no longer expected, and its incarnation is never heard again. An incarnation is known by its
  /// hello, so one whose first hello comes after the next `expect` passes for the successor.
  void dismiss(Peer peer);

  std::optional<Visit> visit_of(Peer peer) const;
  std::optional<Route> route_of(Peer peer) const;
  bool has_joined(Peer peer) const { return route_of(peer).has_value(); }

  /// An accepted hello is delivered too.
  Intake receive(const Route& route, Decoded message);
  /// Where the envelope is to go: nowhere, if the peer has not joined. `bytes` is its size on the wire.
  std::optional<Route> send(Peer peer, const Envelope& envelope, std::size_t bytes = 0);

 private:
  struct Seat {
    std::optional<Succession> expected;
    std::optional<Route> route;
    std::deque<std::string> former;
  };
  struct Connection {
    Visit visit;
    std::string incarnation;
    Link link;
  };

  Intake meet(const Route& route, Decoded message);
  std::optional<std::string_view> objection(const Seat& seat, const std::string& incarnation) const;
  void vacate(Seat& seat);
  static void bar(Seat& seat, const std::string& incarnation);

  std::map<Peer, Seat> seats_;
  std::map<Route, Connection> connections_;
  std::uint64_t visits_ = 0;
};

}  // namespace baton::protocol
