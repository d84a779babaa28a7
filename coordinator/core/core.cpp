#include "coordinator/core/core.hpp"

#include <fmt/core.h>

namespace baton::core {

using namespace protocol;

namespace {

constexpr Limit kWordOfAKillLimit{std::chrono::seconds(2), "the time for word of a kill"};

}  // namespace

Core::Core(Setup setup, const History& history, RequestId last_request)
    : setup_(std::move(setup)),
      last_request_(last_request),
      agenda_(opening()),
      engines_(placement().engines()),
      trainers_(placement().trainers),
      digests_(placement()),
      itineraries_(placement()),
      checkpoint_(history.checkpoint.value_or(Checkpoint{})),
      faults_(setup_.job.faults, history.fired_faults, placement()) {
  for (int device = 0; device < placement().devices; ++device) {
    leases_.emplace_back(setup_.memory.footprint_on(device), setup_.memory.budget);
    if (placement().is_spare(device)) {
      engines_.set(engine_on(device), Standing::out);
      engines_.set(engine_on(device), Health::absent);
    }
  }
}

Effects Core::handle(Instant now, Event event) {
  now_ = now;
  if (!ended_) {
    std::visit([this](auto& alternative) { on(std::move(alternative)); }, event);
    advance();
  }
  return std::exchange(effects_, {});
}

std::optional<Instant> Core::next_tick() const {
  const auto shed = shedding();
  const Instant next = std::min(
      {shed ? shed->due : Instant::max(), streams_.waits().next_deadline().value_or(Instant::max()),
       waits_.next_deadline().value_or(Instant::max()), background_.next_deadline().value_or(Instant::max()),
       thaws_.empty() ? Instant::max() : thaws_.begin()->first});
  return next == Instant::max() ? std::nullopt : std::optional(next);
}

void Core::on(Begin /*begin*/) { stage_start_ = now_; }

void Core::on(Received received) {
  auto& [peer, envelope] = received;
  // A peer that could not read a request's id answers it with a notice.
  if (envelope.reply_to || (!envelope.id && std::holds_alternative<Error>(envelope.body))) {
    for (Waits* waits : {&waits_, &background_}) {
      const Wait* wait = waits->find(peer);
      if (wait != nullptr && wait->request && wait->request == envelope.reply_to.value_or(*wait->request)) {
        on_reply(*waits, peer, std::move(envelope.body));
        return;
      }
    }
    if (const auto id = envelope.reply_to ? envelope.reply_to : streams_.most_urgent(peer);
        id && streams_.find(peer, *id) != nullptr) {
      on_stream_reply(peer, *id, std::move(envelope.body));
    }
  } else if (!envelope.id) {
    on_notice(peer, envelope.body);
  } else if (stage_ == Stage::halt) {
    effects_.emplace_back(
        Send{peer, Envelope::reply(*envelope.id, Error{ErrorCode::failed, *ending_.failure})});
  } else if (peer.role == PeerRole::trainer) {
    on_trainer_request(peer.index, *envelope.id, std::move(envelope.body));
  } else if (const auto* hello = std::get_if<Hello>(&envelope.body)) {
    on_hello(peer, *envelope.id, *hello);
  } else {
    refuse(peer, *envelope.id,
           fmt::format("'{}' is not expected from {}", type_of(envelope.body), name_of(peer)));
  }
}

void Core::on_hello(Peer peer, RequestId id, const Hello& hello) {
  Waits& waits = stage_ == Stage::join && peer != kTask ? waits_ : background_;
  if (const Wait* wait = waits.find(peer); wait == nullptr || wait->request || dismissed_.contains(peer)) {
    refuse(peer, id, fmt::format("'hello' is not expected from {}", name_of(peer)));
    return;
  }
  if (peer != kTask && setup_.job.cluster.is_networked()) {
    if (!hello.address || hello.address->worker != peer.index) {
      refuse(peer, id, fmt::format("in a job across hosts, {} must give its own address", name_of(peer)));
      return;
    }
    itineraries_.on_hello(*hello.address);
  }
  effects_.emplace_back(Send{peer, Envelope::reply(id, Ok{})});
  if (peer == kTask) {
    call(waits, peer, setup_.prepare, {"at its restart", startup_limit()});
  } else {
    start_worker(peer.index, waits);
  }
}

void Core::on_trainer_request(int rank, RequestId id, Message request) {
  const Peer peer{PeerRole::trainer, rank};
  if (Wait* wait = waits_.find(peer); wait != nullptr && !wait->request && wait->tampering) {
    auto left = tampered(std::move(request), *std::exchange(wait->tampering, std::nullopt));
    if (!left) {
      return;
    }
    request = std::move(*left);
    if (const auto* error = std::get_if<Error>(&request)) {
      lose(peer, blame(peer, error->message));
      return;
    }
  }
  if (auto refusal = trainers_.hold(rank, id, request, version_)) {
    refuse(peer, id, std::move(*refusal));
  } else if (!std::holds_alternative<Hello>(request)) {
    waits_.end(peer);
  } else if (stage_ != Stage::join || !placement().servers || placement().is_separate()) {
    // A server that is starting measures its device, and fills its share of it.
    welcome(rank);
  }
}

void Core::welcome(int rank) {
  const int device = placement().device_of(rank);
  if (take(device, {Holding::trainer_weights, Holding::optimizer})) {
    answer_trainer(rank, welcome_for(setup_, device, version_, trainer_life_));
  }
}

void Core::on_notice(Peer peer, const Message& notice) {
  if (const auto* last = std::get_if<GivingUp>(&notice); last != nullptr && peer.role == PeerRole::trainer) {
    on_giving_up(peer.index, *last);
  }
  if (peer == kTask && std::holds_alternative<PhaseStarted>(notice)) {
    // A group's rewards may queue behind many others.
    streams_.renew(kTask, now_);
  }
  if (peer.role != PeerRole::worker) {
    return;
  }
  const int worker = peer.index;
  if (const auto* started = std::get_if<PhaseStarted>(&notice)) {
    if (placement().has_engine(worker)) {
      on_phase_started(worker, *started);
    }
  } else if (const auto* ended = std::get_if<PhaseEnded>(&notice)) {
    effects_.emplace_back(PhaseRecord{placement().engine_on(worker), worker, *ended});
  } else if (const auto* swapped = std::get_if<Swapped>(&notice)) {
    effects_.emplace_back(SwapRecord{placement().engine_on(worker), worker, *swapped});
  } else if (const auto* fired = std::get_if<FaultFired>(&notice)) {
    if (faults_.mark_fired(fired->fault)) {
      effects_.emplace_back(fired->fault);
    }
  } else if (const auto* exited = std::get_if<ProcessExited>(&notice)) {
    if (const auto rank = placement().trainer_on(worker); rank && exited->role == PeerRole::trainer) {
      on(Exited{{PeerRole::trainer, *rank}, exited->clean, exited->how, exited->killed});
    } else if (placement().has_engine(worker)) {
      on(Exited{{PeerRole::engine, worker}, exited->clean, exited->how, exited->killed});
    }
  }
}

void Core::on_phase_started(int worker, const PhaseStarted& started) {
  const Peer peer{PeerRole::worker, worker};
  const Engine& engine = engine_on(worker);
  const bool catches_up = engine.health() == Health::catching_up;
  Waits& waits = catches_up ? background_ : waits_;
  if (waits.find(peer) == nullptr || !(catches_up || engine.is_up())) {
    return;
  }
  waits.renew(peer, started.phase,
              fmt::format("in phase {} of version {}", name_of(started.phase), started.version), now_);
  if (!catches_up) {
    strike_victims(started.phase, started.version);
    arm(waits_, peer, started.phase, started.version);
  }
}

void Core::on_giving_up(int rank, const GivingUp& notice) {
  const Peer peer{PeerRole::trainer, rank};
  if (stage_ == Stage::halt) {
    return;
  }
  if (notice.bad_input) {
    ending_.bad_input = true;
    fail(blame(peer, notice.message));
    return;
  }
  trainers_.hear_last_words(rank, notice.message);
  const Wait* wait = waits_.find(peer);
  waits_.begin(peer, {wait != nullptr ? wait->purpose : purpose(), kExitLimit}, now_);
}

void Core::on(const Exited& exited) {
  const Peer peer = exited.peer;
  const bool trainer = peer.role == PeerRole::trainer;
  if (trainer && exited.clean && trainers_.duty(peer.index) == Duty::exit) {
    waits_.end(peer);
    return;
  }
  const Wait* wait = waits_.find(peer) != nullptr ? waits_.find(peer) : background_.find(peer);
  wait = wait != nullptr ? wait : streams_.waits().find(peer);
  const bool says_when = wait != nullptr && wait->kind != Wait::Kind::errand;
  const std::string reason =
      fmt::format("{} {} {}{}", name_of_process(peer), exited.how, says_when ? wait->purpose : purpose(),
                  trainer ? trainers_.last_words(peer.index) : "");
  if (!trainer || exited.killed || !setup_.job.recovery) {
    lose(peer, reason, exited.killed);
  } else if (stage_ == Stage::leave ||
             (placement().trainers == 1 && std::exchange(last_trainer_error_, reason) == reason)) {
    // A script that fails after the job, or has met the same error twice, would only do so again. One of
    // several ranks may only have missed another.
    fail(reason);
  } else if (placement().trainers > 1 && is_at_first_start()) {
    // This ends the job, unless the rank has only missed one that was killed, of which word is on its way.
    last_trainer_error_ = last_trainer_error_.empty() ? reason : last_trainer_error_;
    waits_.begin(peer, {.purpose = purpose(), .limit = kWordOfAKillLimit, .kind = Wait::Kind::word_of_a_kill},
                 now_);
  } else {
    lose(peer, reason);
  }
  // A worker takes its trainer with it.
  if (const auto rank = placement().trainer_on(device_of(peer));
      stage_ == Stage::halt && rank && (trainer || peer.role == PeerRole::worker)) {
    waits_.end({PeerRole::trainer, *rank});
  }
}

void Core::on(const Interrupted& interrupted) {
  const std::string reason = fmt::format("stopped by {} {}", interrupted.signal, purpose());
  if (ending_.signal || stage_ == Stage::halt) {
    fail(reason);
    waits_ = {};
    return;
  }
  ending_.signal = interrupted.signal;
  if (is_mid_step()) {
    ending_.failure = ending_.failure.value_or(reason);
  } else {
    stop(reason);
  }
}

void Core::on(Tick /*tick*/) {
  for (; !thaws_.empty() && thaws_.begin()->first <= now_; thaws_.erase(thaws_.begin())) {
    strike(thaws_.begin()->second, Blow::thaw);
  }
  for (Waits* waits : {&waits_, &background_}) {
    while (const auto late = waits->first_overdue(now_)) {
      on_overdue(*waits, *late);
    }
  }
  while (const auto late = streams_.waits().first_overdue(now_)) {
    const std::string reason = streams_.waits().describe_overdue(now_);
    streams_.end_all(*late);
    lose(*late == kTask ? kTask : Peer{PeerRole::engine, late->index}, reason);
  }
}

void Core::on_overdue(Waits& waits, Peer peer) {
  if (waits.find(peer)->kind == Wait::Kind::word_of_a_kill) {
    fail(last_trainer_error_);
    return;
  }
  if (peer.role == PeerRole::trainer && !trainers_.last_words(peer.index).empty() && stage_ != Stage::halt) {
    on(Exited{peer, false, "gave up and did not exit"});
    // Whatever followed has ended all waits for trainers.
    return;
  }
  const std::string reason = waits.describe_overdue(now_);
  // A worker keeps the deadlines of its other commands itself, so there its silence is its own.
  const bool engine_is_silent = peer.role == PeerRole::worker && waits.find(peer)->request &&
                                &waits == &background_ && engine_on(peer.index).health() == Health::starting;
  waits.end(peer);
  if (peer.role == PeerRole::keeper && &waits == &background_) {
    give_up_on(peer.index, reason);
  } else if (peer.role == PeerRole::keeper || dismissed_.contains(peer)) {
    fail(reason);
  } else {
    lose(engine_is_silent ? Peer{PeerRole::engine, peer.index} : peer, reason);
  }
}

}  // namespace baton::core
