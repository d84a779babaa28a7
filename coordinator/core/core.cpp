#include "coordinator/core/core.hpp"

#include <fmt/core.h>

namespace baton::core {
namespace {

using namespace protocol;

/// For a trainer to see the error and run its own handlers.
constexpr Limit kHaltLimit{std::chrono::seconds(5), "halt"};

}  // namespace

Core::Core(Setup setup, RequestId last_request)
    : setup_(std::move(setup)),
      last_request_(last_request),
      agenda_(opening(setup_.memory.offload)),
      trainers_(placement().trainers),
      digests_(placement()) {
  for (int device = 0; device < placement().devices; ++device) {
    leases_.emplace_back(setup_.memory.footprint_on(device), setup_.memory.budget);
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

void Core::advance() {
  while (waits_.empty() && !ended_) {
    times_[stage_] += now_ - std::exchange(stage_start_, now_);
    if (stage_ == Stage::commit) {
      times_.clear();
      agenda_ =
          step() < setup_.job.schedule.steps ? turn(setup_.memory.offload) : closing(setup_.memory.offload);
      version_ = next(version_);
    }
    if (agenda_.empty()) {
      ended_ = true;
      effects_.emplace_back(End{failure_});
    } else {
      stage_ = agenda_.front();
      agenda_.pop_front();
      begin_stage();
    }
  }
}

void Core::on(Begin /*begin*/) { stage_start_ = now_; }

void Core::on(Received received) {
  auto& [peer, envelope] = received;
  // A peer that could not read a request's id answers it with a notice.
  if (envelope.reply_to || (!envelope.id && std::holds_alternative<Error>(envelope.body))) {
    const Wait* wait = waits_.find(peer);
    if (wait != nullptr && wait->request && wait->request == envelope.reply_to.value_or(*wait->request)) {
      on_reply(peer, std::move(envelope.body));
    }
  } else if (!envelope.id) {
    if (peer.role == PeerRole::worker) {
      on_notice(peer.index, envelope.body);
    }
  } else if (failure_) {
    effects_.emplace_back(Send{peer, Envelope::reply(*envelope.id, Error{ErrorCode::failed, *failure_})});
  } else if (peer.role == PeerRole::trainer) {
    on_trainer_request(peer.index, *envelope.id, envelope.body);
  } else if (const Wait* wait = waits_.find(peer); stage_ == Stage::join && wait != nullptr &&
                                                   !wait->request &&
                                                   std::holds_alternative<Hello>(envelope.body)) {
    on_worker_hello(peer.index, *envelope.id);
  } else {
    const std::string reason =
        fmt::format("'{}' is not expected from {}", type_of(envelope.body), name_of(peer));
    effects_.emplace_back(Send{peer, Envelope::reply(*envelope.id, Error{ErrorCode::refused, reason})});
  }
}

void Core::on_worker_hello(int worker, RequestId id) {
  const Peer peer{PeerRole::worker, worker};
  effects_.emplace_back(Send{peer, Envelope::reply(id, Ok{})});
  if (setup_.memory.offload || !placement().has_engine(worker) ||
      take(worker, {Holding::engine_weights, Holding::kv_cache})) {
    call(peer, start_for(setup_, worker), startup_limit());
  }
}

void Core::on_trainer_request(int rank, RequestId id, const Message& request) {
  const Peer peer{PeerRole::trainer, rank};
  if (const auto refusal = trainers_.hold(rank, id, request, version_)) {
    effects_.emplace_back(Send{peer, Envelope::reply(id, Error{ErrorCode::refused, *refusal})});
  } else if (std::holds_alternative<Hello>(request)) {
    if (take(device_of(peer), {Holding::trainer_weights, Holding::optimizer})) {
      Welcome welcome = setup_.welcome;
      welcome.device = setup_.hardware.name_of(device_of(peer));
      answer_trainer(rank, std::move(welcome));
    }
  } else {
    waits_.end(peer);
  }
}

void Core::on_reply(Peer peer, Message reply) {
  const auto* error = std::get_if<Error>(&reply);
  // A worker's own failures already name it and the phase.
  const bool explained = error != nullptr && error->code == ErrorCode::failed &&
                         peer.role == PeerRole::worker && stage_ != Stage::generate;
  const std::string context = explained ? "" : fmt::format("{} failed {}: ", name_of(peer), purpose());
  waits_.end(peer);
  if (const auto complaint = error != nullptr ? error->message : accept(peer, std::move(reply))) {
    const bool waking =
        stage_ == Stage::wake_weights || stage_ == Stage::wake_kv_cache || stage_ == Stage::wake_trainers;
    fail(context + *complaint +
         (waking ? ". The device's leases: " + leases_[device_of(peer)].describe() : ""));
  }
}

void Core::on_notice(int worker, const Message& notice) {
  const Peer peer{PeerRole::worker, worker};
  if (const auto* started = std::get_if<PhaseStarted>(&notice)) {
    if (const Wait* wait = waits_.find(peer)) {
      const std::string purpose =
          fmt::format("in phase {} of version {}", name_of(started->phase), started->version);
      waits_.begin(peer, {purpose, wait->limit, wait->request}, now_);
    }
  } else if (const auto* ended = std::get_if<PhaseEnded>(&notice)) {
    effects_.emplace_back(PhaseRecord{placement().engine_on(worker), worker, *ended});
  } else if (const auto* fired = std::get_if<FaultFired>(&notice)) {
    effects_.emplace_back(fired->fault);
  } else if (const auto* exited = std::get_if<ProcessExited>(&notice)) {
    const auto rank = exited->role == PeerRole::trainer ? placement().trainer_on(worker) : std::nullopt;
    on(Exited{
        {rank ? PeerRole::trainer : PeerRole::engine, rank.value_or(worker)}, exited->clean, exited->how});
  }
}

void Core::on(const Exited& exited) {
  const bool trainer = exited.peer.role == PeerRole::trainer;
  if (!trainer || !exited.clean || trainers_.duty(exited.peer.index) != Duty::exit) {
    const Wait* wait = waits_.find(exited.peer);
    fail(fmt::format("{} {} {}", name_of_process(exited.peer), exited.how,
                     wait != nullptr ? wait->purpose : purpose()));
  }
  // A worker takes its trainer with it.
  if (const auto rank = placement().trainer_on(device_of(exited.peer));
      rank && (trainer || exited.peer.role == PeerRole::worker)) {
    waits_.end({PeerRole::trainer, *rank});
  }
}

void Core::on(const Interrupted& interrupted) {
  fail(fmt::format("stopped by {} {}", interrupted.signal, purpose()));
  waits_ = {};
}

void Core::on(Tick /*tick*/) {
  if (auto overdue = waits_.overdue(now_)) {
    if (failure_) {
      waits_ = {};
    } else {
      fail(std::move(*overdue));
    }
  }
}

void Core::fail(std::string reason) {
  if (failure_) {
    return;
  }
  failure_ = std::move(reason);
  stage_ = Stage::halt;
  agenda_.clear();
  waits_ = {};
  for (int rank = 0; rank < placement().trainers; ++rank) {
    if (trainers_.is_holding(rank)) {
      answer_trainer(rank, Error{ErrorCode::failed, *failure_});
      waits_.begin({PeerRole::trainer, rank}, {"to exit", kHaltLimit}, now_);
    }
  }
}

void Core::call(Peer peer, Message request, Limit limit) {
  last_request_ = next(last_request_);
  waits_.begin(peer, {purpose(), limit, last_request_}, now_);
  effects_.emplace_back(Send{peer, Envelope::request(last_request_, std::move(request))});
}

void Core::await_trainer(int rank, Limit limit) {
  if (!trainers_.is_holding(rank)) {
    waits_.begin({PeerRole::trainer, rank}, {purpose(), limit}, now_);
  }
}

void Core::answer_trainer(int rank, Message reply) {
  effects_.emplace_back(Send{{PeerRole::trainer, rank}, trainers_.answer(rank, std::move(reply))});
}

int Core::device_of(Peer peer) const {
  return peer.role == PeerRole::trainer ? placement().device_of(peer.index) : peer.index;
}

std::string Core::name_of_process(Peer peer) const {
  if (peer.role != PeerRole::engine || placement().engine_ranks == 1) {
    return name_of(peer);
  }
  return fmt::format("rank {} of engine {}", placement().engine_rank_on(peer.index),
                     placement().engine_on(peer.index));
}

bool Core::take(int device, const Holdings& holdings) {
  if (!leases_[device].take(holdings)) {
    fail(fmt::format("device {} has no room for {} beside {}", device,
                     setup_.memory.footprint_on(device).describe(holdings), leases_[device].describe()));
  }
  return !failure_;
}

}  // namespace baton::core
