#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/events.hpp"
#include "protocol/time.hpp"

namespace baton::cluster {

/// Which devices have a keeper, and what each keeper's worker is doing. It has no socket or clock.
///
/// A keeper ends its worker half a lease after it sent the last heartbeat that was answered. So a whole lease
/// after the last one came, that worker is gone, though nobody can say so.
class Seats {
 public:
  /// The keeper is no longer heard, and another is expected.
  struct Vacate {
    int device;
  };
  using Effect = std::variant<core::Send, Vacate>;

  Seats(int devices, protocol::Duration lease) : seats_(devices), lease_(lease) {}

  void receive(protocol::Instant now, int device, const protocol::Envelope& envelope);
  void tick(protocol::Instant now);
  /// The worker starts as soon as the device has a keeper.
  void launch(int device);
  void dismiss(int device);
  void strike(int device, protocol::Blow blow);
  /// Sends every keeper home, also those that come later.
  void close();

  std::vector<Effect> take_effects() { return std::exchange(effects_, {}); }
  /// One at a time, since a dismissal voids an Exited that has not been taken.
  std::optional<core::Event> take_event();

  /// When `tick` is next due. It may be in the past.
  std::optional<protocol::Instant> next_tick() const;
  bool was_ever_taken(int device) const { return !seats_[device].host.empty(); }
  bool is_empty() const { return expiries_.empty(); }

 private:
  enum class Worker : std::uint8_t { absent, wanted, running, exited, stopping };

  struct Seat {
    /// Of its keeper's lease, if it has a keeper.
    std::optional<protocol::Instant> expiry;
    /// Of its latest keeper.
    std::string host;
    Worker worker = Worker::absent;
    /// The last that its keeper was sent.
    protocol::RequestId request{};
  };

  void greet(protocol::Instant now, int device, const protocol::Hello& hello);
  void renew(protocol::Instant now, int device);
  void on_answer(int device);
  void on_exit(int device, bool clean, const std::string& how, bool killed);
  void vacate(int device, bool for_good, const std::string& how);
  void ask(int device, protocol::Message request);
  void send(int device, protocol::Envelope envelope);

  std::vector<Seat> seats_;
  protocol::Duration lease_;
  std::set<std::pair<protocol::Instant, int>> expiries_;
  protocol::RequestId last_request_{};
  bool closed_ = false;
  std::vector<Effect> effects_;
  std::deque<core::Event> events_;
};

}  // namespace baton::cluster
