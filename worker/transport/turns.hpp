#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>

#include "memory/descriptor.hpp"
#include "worker/transport/transport.hpp"

// A kernel of NCCL's spins until its counterpart runs on the other GPU. Whatever a worker launches next may
// have to wait behind it: on a shared hardware queue, or to be loaded. Two workers that each receive before
// they send would thus wait for ever. So a transfer first takes the turn on both of its GPUs.

namespace baton::worker {

/// The right to launch a transfer on one worker's GPU, which one thread holds at a time.
class Turns {
 public:
  struct GiveBack {
    void operator()(Turns* turns) const;
  };
  using Turn = std::unique_ptr<Turns, GiveBack>;

  Turns();
  Turn take(const Patience& patience);
  /// Of two GPUs' turns, the one with the lower precedence is taken first, so that no circle of waits forms.
  std::uint64_t precedence() const { return precedence_; }

 private:
  std::uint64_t precedence_;
  std::mutex mutex_;
  std::condition_variable_any given_back_;
  bool taken_ = false;
};

/// One end of a TCP connection over which two workers agree on when to transfer. It carries no weights.
class TurnLink {
 public:
  explicit TurnLink(Turns& turns) : turns_(turns) {}

  /// Returns what the other end connects with. It has no space in it.
  std::string listen(const std::string& ip);
  void accept(const Patience& patience);
  void connect(const std::string& ticket, const Patience& patience);

  /// Returns once the other end has its turn too. No turn is held before that end has called.
  Turns::Turn take(const Patience& patience);
  /// Throws if the other end has closed, or died.
  void require_other_end() const;

  void close();

 private:
  void compare_precedence(const Patience& patience);

  Turns& turns_;
  memory::Descriptor listener_;
  /// Tells the other end from a stranger.
  std::uint64_t secret_ = 0;
  memory::Descriptor socket_;
  bool goes_first_ = false;
};

}  // namespace baton::worker
