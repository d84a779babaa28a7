#pragma once

#include <map>
#include <memory>
#include <stop_token>

#include "process/background.hpp"
#include "worker/engine.hpp"
#include "worker/intake.hpp"
#include "worker/sources.hpp"

namespace baton::worker {

/// The copy phase. It pulls buckets from the trainers and then scales from the engine's other ranks. It asks
/// for a slot to be filled again only once it has read it, so a slow reader is never overtaken.
class WeightCopy {
 public:
  using OnDone = std::function<void(process::Background::Failure)>;

  /// What the engine does in the course of a copy. Any may be empty.
  struct Hooks {
    /// On the background thread, before the first write.
    std::function<void(const Perform&)> prepare;
    /// The trainers' buckets have all come, or will not.
    std::function<void(protocol::Version, const process::Background::Failure&)> settle;
    /// Takes a window that has been filled. The next is not written until it is done.
    std::function<void(std::size_t window, OnDone)> deliver;
  };

  WeightCopy(process::Background& background, Sources& sources, Intake& intake, Hooks hooks);

  void start(const Perform& step, Engine::OnOutcome done);
  void abandon();

  /// What a copy in progress is waiting for.
  std::optional<std::string> awaited() const;

 private:
  struct Attempt {
    Perform step;
    Engine::OnOutcome done;
    /// How many buckets have come so far along. Each passes these stages in the plan's order.
    std::size_t foreseen = 0;
    std::size_t requested = 0;
    std::size_t queued = 0;
    std::size_t absorbed = 0;
    /// The last that was queued ends a window, which has yet to be delivered.
    bool window_is_full = false;
    /// The digests of those that have arrived ahead of their turn.
    std::map<std::size_t, std::vector<kernels::Digest>> early;
    /// Cuts short a rehearsed delay, behind which a retry would have to wait.
    std::stop_source ended;
  };

  /// Wraps a continuation so that it is dropped if the attempt has ended by then.
  template <class Continuation>
  auto while_current(Continuation continuation);

  void consult();
  void on_offers(std::optional<std::string> failure);
  void request_more();
  protocol::Message request_for(std::size_t bucket) const;
  void on_filled(std::size_t bucket, protocol::Message reply);
  void queue_arrivals();
  void absorb(std::size_t bucket, std::vector<kernels::Digest> sent);
  void deliver(std::size_t window);
  void settle(protocol::Version version, const process::Background::Failure& failure) const;
  void on_progress(process::Background::Failure failure);
  void finish(Outcome outcome);
  void give_up(Attempt& attempt, const std::string& reason);
  int worker_with(std::size_t bucket) const;
  std::string sender_of(std::size_t bucket) const;

  process::Background& background_;
  Sources& sources_;
  Intake& intake_;
  Hooks hooks_;
  std::shared_ptr<const weights::Plan> plan_;
  /// That the plan was made for.
  std::shared_ptr<const Loan> loan_;
  std::shared_ptr<Attempt> attempt_;
};

}  // namespace baton::worker
