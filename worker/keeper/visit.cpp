#include "worker/keeper/visit.hpp"

#include <spdlog/spdlog.h>

#include "protocol/blow.hpp"

namespace baton::worker {

using namespace protocol;

Visit::Visit(process::Loop& loop, Ward& ward, const Invitation& invitation, std::string host,
             const std::vector<int>& devices)
    : ward_(ward),
      host_(std::move(host)),
      devices_(devices.begin(), devices.end()),
      lease_(from_seconds(invitation.lease_s), Clock::now()),
      alarm_(loop),
      uplink_(loop.io(), invitation.endpoint(), [this](const Envelope& envelope) { receive(envelope); }) {
  say_hello();
  keep_time();
}

void Visit::receive(const Envelope& envelope) {
  // An order may have waited while this process was stopped.
  keep_time();
  if (end_) {
    return;
  }
  if (envelope.reply_to == last_request_ || std::holds_alternative<Error>(envelope.body)) {
    on_answer(envelope.body);
  } else if (is_seated_) {
    obey(envelope);
  }
  keep_time();
}

void Visit::on_answer(const Message& answer) {
  const auto* error = std::get_if<Error>(&answer);
  if (error == nullptr) {
    lease_.on_answered(Clock::now());
    if (!std::exchange(is_seated_, true)) {
      spdlog::info("joined as device {}", devices_.front());
    }
    return;
  }
  refusal_ = error->message;
  if (error->code == ErrorCode::malformed) {
    end_ = End::not_understood;
  } else if (is_seated_) {
    end_ = End::cut_off;
  } else {
    devices_.pop_front();
    say_hello();
  }
}

void Visit::obey(const Envelope& order) {
  if (std::holds_alternative<StartWorker>(order.body)) {
    ward_.start(devices_.front(), [send = sender()](const process::Exit& exit) {
      send(Envelope::notice(ProcessExited{PeerRole::worker, exit.clean, exit.how, exit.killed}));
    });
  } else if (const auto* strike = std::get_if<Strike>(&order.body)) {
    ward_.signal(signal_for(strike->blow));
  } else if (std::holds_alternative<StopWorker>(order.body) && order.id) {
    ward_.stop([send = sender(), id = *order.id] { send(Envelope::reply(id, Ok{})); });
  } else if (std::holds_alternative<Leave>(order.body) && order.id) {
    leave_request_ = *order.id;
    end_ = End::job_over;
  }
}

void Visit::say_hello() {
  if (devices_.empty()) {
    end_ = End::no_free_device;
  } else {
    ask(Hello{PeerRole::keeper, devices_.front(), Address{devices_.front(), host_}});
  }
}

void Visit::ask(Message request) {
  lease_.on_sent(Clock::now());
  last_request_ = next(last_request_);
  uplink_.send(Envelope::request(last_request_, std::move(request)));
}

void Visit::keep_time() {
  const Instant now = Clock::now();
  if (!end_ && lease_.has_run_out(now)) {
    end_ = End::cut_off;
  }
  if (!end_ && lease_.is_heartbeat_due(now)) {
    ask(Heartbeat{});
  }
  alarm_.set(end_ ? std::nullopt : std::optional(lease_.next_tick()), [this] { keep_time(); });
}

std::function<void(Envelope)> Visit::sender() {
  return [this, is_here = std::weak_ptr(is_here_)](const Envelope& envelope) {
    if (!is_here.expired()) {
      uplink_.send(envelope);
    }
  };
}

}  // namespace baton::worker
