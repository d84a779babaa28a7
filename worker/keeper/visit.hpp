#pragma once

#include <deque>
#include <memory>

#include "protocol/hub.hpp"
#include "worker/keeper/lease.hpp"
#include "worker/keeper/ward.hpp"

namespace baton::worker {

/// One connection of a keeper to the coordinator, from its hello until the lease or the job ends.
class Visit {
 public:
  enum class End : std::uint8_t { job_over, cut_off, no_free_device, not_understood };

  /// It takes the first of `devices` that is free.
  Visit(process::Loop& loop, Ward& ward, const protocol::Invitation& invitation, std::string host,
        const std::vector<int>& devices);

  std::optional<End> end() const { return end_; }
  /// Once it has one.
  std::optional<int> device() const { return is_seated_ ? std::optional(devices_.front()) : std::nullopt; }
  /// The coordinator's last refusal.
  const std::string& refusal() const { return refusal_; }

  void announce(protocol::Leaving leaving) { uplink_.send(protocol::Envelope::notice(leaving)); }
  /// After `job_over`, once the worker is gone.
  void confirm_end() { uplink_.send(protocol::Envelope::reply(leave_request_, protocol::Ok{})); }

 private:
  void receive(const protocol::Envelope& envelope);
  void on_answer(const protocol::Message& answer);
  void obey(const protocol::Envelope& order);
  void say_hello();
  void ask(protocol::Message request);
  void keep_time();
  /// For what the ward calls, perhaps after this is gone.
  std::function<void(protocol::Envelope)> sender();

  Ward& ward_;
  std::string host_;
  /// Those not yet found taken.
  std::deque<int> devices_;
  bool is_seated_ = false;
  Lease lease_;
  protocol::RequestId last_request_{};
  protocol::RequestId leave_request_{};
  std::optional<End> end_;
  std::string refusal_;
  std::shared_ptr<bool> is_here_ = std::make_shared<bool>();
  process::Alarm alarm_;
  protocol::Uplink uplink_;
};

}  // namespace baton::worker
