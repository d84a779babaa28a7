#include "coordinator/service/service.hpp"

#include <fmt/core.h>

namespace baton::service {

using namespace core;
using namespace protocol;

Service::Service(Setup setup, RequestId last_request)
    : setup_(std::move(setup)),
      last_request_(last_request),
      engines_(placement().engines()),
      trainers_(placement().trainers),
      digests_(placement()),
      faults_(setup_.job.faults, {}, placement()) {}

Effects Service::handle(Instant now, Event event) {
  now_ = now;
  if (!ended_) {
    std::visit([this](auto& alternative) { on(std::move(alternative)); }, event);
    settle();
  }
  return std::exchange(effects_, {});
}

std::optional<Instant> Service::next_tick() const {
  Instant next = waits_.next_deadline().value_or(Instant::max());
  for (const Generation& generation : generations_) {
    for (const Generation::Share& share : generation.shares) {
      next = std::min(next, is_open_ ? share.waits.next_deadline().value_or(next)
                                     : shut_since_ + setup_.job.rollout.timeout);
    }
  }
  return next == Instant::max() ? std::nullopt : std::optional(next);
}

Snapshot Service::snapshot() const {
  std::string_view stage = generations_.empty() ? "idle" : "generate";
  stage = running_ ? type_of(running_->request) : stage;
  const auto* update = running<UpdateWeights>();
  Snapshot snapshot{std::string(is_ready_ ? stage : "start"),
                    update != nullptr ? update->version : newest_.value_or(Version{0})};
  for (int device = 0; device < placement().devices; ++device) {
    if (!placement().has_worker(device)) {
      continue;
    }
    WorkerSnapshot& worker = snapshot.workers.emplace_back(
        WorkerSnapshot{.worker = device, .trainer = placement().trainer_on(device), .phase = "idle"});
    if (placement().has_engine(device)) {
      const Engine& engine = engines_[placement().engine_on(device)];
      const Wait* wait = waits_.find({PeerRole::worker, device});
      worker.engine = placement().engine_on(device);
      worker.phase = wait != nullptr && wait->phase ? name_of(*wait->phase) : state_of(engine.health);
      worker.version = engine.holds;
      worker.gate_open = engine.health == Health::serving;
      worker.restarts = engine.restarts.count();
    }
  }
  snapshot.add(waits_);
  for (const Generation& generation : generations_) {
    for (const Generation::Share& share : generation.shares) {
      snapshot.add(share.waits);
    }
  }
  return snapshot;
}

void Service::on(Begin /*begin*/) {
  // It has read the model, and there are no prompts to take or answers to score.
  effects_.emplace_back(Dismiss{{PeerRole::task}});
  for (int device = 0; device < placement().devices; ++device) {
    if (placement().has_worker(device)) {
      launch_worker(device);
    }
  }
}

void Service::on(Received received) {
  auto& [peer, envelope] = received;
  if (envelope.id && peer.role == PeerRole::trainer) {
    on_request(peer.index, *envelope.id, std::move(envelope.body));
  } else if (envelope.id && std::holds_alternative<Hello>(envelope.body)) {
    on_worker_hello(peer, *envelope.id);
  } else if (envelope.id) {
    answer(peer, *envelope.id,
           Error{ErrorCode::refused,
                 fmt::format("'{}' is not expected from {}", type_of(envelope.body), name_of(peer))});
  } else if (!envelope.reply_to) {
    on_notice(peer, envelope.body);
  } else if (peer.role == PeerRole::worker) {
    const Wait* wait = waits_.find(peer);
    wait != nullptr && wait->request == envelope.reply_to
        ? on_worker_reply(peer.index, envelope.body)
        : on_samples(peer.index, *envelope.reply_to, std::move(envelope.body));
  }
}

void Service::on_notice(Peer peer, const Message& notice) {
  if (const auto* last = std::get_if<GivingUp>(&notice); last != nullptr && peer.role == PeerRole::trainer) {
    part_with(peer.index, Presence::left);
    if (launches_trainer() && !ending_.failure) {
      trainers_[peer.index].last_words = ": " + last->message;
      ending_.bad_input = last->bad_input;
      waits_.begin(peer, {"to exit after it gave up" + trainers_[peer.index].last_words, kExitLimit}, now_);
    }
  }
  if (peer.role != PeerRole::worker) {
    return;
  }
  const int worker = peer.index;
  if (const auto* started = std::get_if<PhaseStarted>(&notice)) {
    if (waits_.find(peer) != nullptr && engines_.at(placement().engine_on(worker)).is_up()) {
      waits_.renew(peer, started->phase,
                   fmt::format("in phase {} of version {}", name_of(started->phase), started->version), now_);
    }
  } else if (const auto* ended = std::get_if<PhaseEnded>(&notice)) {
    effects_.emplace_back(PhaseRecord{placement().engine_on(worker), worker, *ended});
  } else if (const auto* fired = std::get_if<FaultFired>(&notice)) {
    if (faults_.mark_fired(fired->fault)) {
      effects_.emplace_back(fired->fault);
    }
  } else if (const auto* exited = std::get_if<ProcessExited>(&notice)) {
    const int index = exited->role == PeerRole::trainer ? placement().trainer_on(worker).value() : worker;
    on(Exited{{exited->role, index}, exited->clean, exited->how, exited->killed});
  }
}

void Service::on(const Exited& exited) {
  if (exited.peer.role == PeerRole::trainer) {
    on_trainer_exit(exited.peer.index, exited);
    return;
  }
  const Peer named = exited.peer.role == PeerRole::engine
                         ? Peer{PeerRole::engine, placement().engine_on(exited.peer.index)}
                         : exited.peer;
  lose(exited.peer, fmt::format("{} {}{}", name_of(named), exited.how, is_ready_ ? "" : " at start-up"));
}

void Service::on(const Interrupted& interrupted) {
  // Without a trainer of its own, a service has no other way to end well.
  const bool is_its_end = !launches_trainer() && is_ready_ && !ending_.failure;
  ending_.signal = interrupted.signal;
  fail("stopped by " + interrupted.signal);
  if (is_its_end) {
    ending_.failure.reset();
  }
  end();
}

void Service::on(Tick /*tick*/) {
  while (const auto late = waits_.first_overdue(now_)) {
    const std::string reason = waits_.describe_overdue(now_);
    const bool was_asked = waits_.find(*late)->request.has_value();
    waits_.end(*late);
    if (late->role == PeerRole::trainer) {
      on_trainer_overdue(reason);
    } else if (!running_workers_.contains(late->index)) {
      // It has outlived SIGKILL.
      fail(reason);
    } else {
      // A worker keeps the deadlines of all but a start itself, so there its silence is its own.
      const bool is_starting =
          is_ready_ && was_asked && engines_[placement().engine_on(late->index)].health == Health::starting;
      lose({is_starting ? PeerRole::engine : PeerRole::worker, late->index}, reason);
    }
  }
  check_rollout_deadlines();
}

// Does all that the last event has made possible.
void Service::settle() {
  for (bool again = true; again && !ending_.failure && !ended_;) {
    if (!running_ && gathering_ && std::ssize(gathering_->askers) == placement().trainers) {
      begin_command();
    }
    for (int index = 0; index < placement().engines() && !ending_.failure; ++index) {
      advance(index);
    }
    again = running_ && command_is_over();
    if (again) {
      const Message reply = conclude_command();
      answer_all(running_, reply);
    }
  }
  if (ended_) {
    return;
  }
  if (!ending_.failure) {
    dispatch();
    watch_trainers();
  }
  const auto has_exited = [](const Trainer& trainer) { return trainer.presence == Presence::exited; };
  if (ending_.failure ? waits_.empty() : std::ranges::all_of(trainers_, has_exited)) {
    end();
  }
}

void Service::fail(const std::string& reason) {
  if (ending_.failure) {
    return;
  }
  ending_.failure = reason;
  waits_ = {};
  const Error error{ErrorCode::failed, reason};
  // A trainer that is about to be killed with the service would only print a traceback.
  if (ending_.signal && launches_trainer()) {
    return;
  }
  answer_all(gathering_, error);
  answer_all(running_, error);
  fail_generations(reason);
  for (int rank = 0; rank < placement().trainers; ++rank) {
    const Presence presence = trainers_[rank].presence;
    if (presence == Presence::greeting) {
      answer({PeerRole::trainer, rank}, trainers_[rank].hello, error);
    }
    if (presence == Presence::greeting || presence == Presence::joined) {
      waits_.begin({PeerRole::trainer, rank}, {"to leave", kHaltLimit}, now_);
    }
  }
}

void Service::end() {
  ended_ = true;
  for (const Fault& fault : faults_.unfired()) {
    effects_.emplace_back(UnfiredFault{fault});
  }
  effects_.emplace_back(ending_);
}

void Service::call(Waits& waits, int worker, Message request, Limit limit, std::string purpose) {
  const Peer peer{PeerRole::worker, worker};
  last_request_ = next(last_request_);
  waits.begin(peer, {std::move(purpose), limit, last_request_}, now_);
  effects_.emplace_back(Send{peer, Envelope::request(last_request_, std::move(request))});
}

void Service::answer(Peer peer, RequestId id, Message reply) {
  effects_.emplace_back(Send{peer, Envelope::reply(id, std::move(reply))});
}

}  // namespace baton::service
