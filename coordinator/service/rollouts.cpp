#include <fmt/core.h>

#include "coordinator/service/service.hpp"

namespace baton::service {

using namespace core;
using namespace protocol;
using Share = Generation::Share;

void Service::admit(int rank, RequestId id, Generate request) {
  if (const Obstacle obstacle = obstacle_to_generation()) {
    answer({PeerRole::trainer, rank}, id, Error{ErrorCode::refused, *obstacle});
  } else if (const auto flaw = flaw_in(request, setup_)) {
    answer({PeerRole::trainer, rank}, id, Error{ErrorCode::bad_input, *flaw});
  } else {
    generations_.emplace_back(rank, id, std::move(request),
                              std::ranges::count(engines_, Health::serving, &Engine::health));
  }
}

void Service::dispatch() {
  if (is_open_ && !any_engine({Health::serving})) {
    set_gate(false);
    fail_generations(why_no_weights_);
  }
  // The samples that each serving engine has, by engine.
  std::map<int, std::size_t> loads;
  for (int index = 0; index < placement().engines() && is_open_; ++index) {
    if (engines_[index].health == Health::serving) {
      loads[index] = 0;
    }
  }
  for (auto generation = generations_.begin(); generation != generations_.end();) {
    for (Share& share : generation->shares) {
      if (!share.is_done && !share.engine && share.is_aborted) {
        generation->finish(share);
      } else if (!share.is_done && !share.engine && is_open_) {
        assign(*generation, share,
               std::ranges::min_element(loads, {}, [](auto load) { return load.second; })->first);
      }
      if (share.engine && is_open_) {
        loads.at(*share.engine) += share.count;
      }
    }
    if (generation->is_done()) {
      answer({PeerRole::trainer, generation->trainer}, generation->id, generation->take_answer());
      generation = generations_.erase(generation);
    } else {
      ++generation;
    }
  }
}

void Service::assign(const Generation& generation, Share& share, int engine) {
  const Version version = engines_[engine].holds.value();
  share.engine = engine;
  share.versions = {version};
  for (const int worker : placement().workers_of(engine)) {
    const auto tampering = rehearse(worker, version);
    call(share.waits, worker, generation.request_for(share), {setup_.job.rollout.timeout, "rollout.timeout"},
         fmt::format("to generate for trainer {}", generation.trainer));
    share.waits.find({PeerRole::worker, worker})->tampering = tampering;
  }
}

// As in a run, a fault at generate names the version that the rollouts are for.
std::optional<FaultAction> Service::rehearse(int worker, Version served) {
  const Peer peer{PeerRole::worker, worker};
  for (const Fault& fault : faults_.at(Phase::generate, next(served))) {
    if (fault.worker != worker) {
      continue;
    }
    faults_.mark_fired(fault);
    effects_.emplace_back(fault);
    if (!is_blow(fault.action)) {
      return fault.action;
    }
    const Blow blow = fault.action == FaultAction::crash ? Blow::kill : Blow::freeze;
    effects_.push_back(fault.victim() == PeerRole::worker
                           ? Effect(StrikeChild{peer, blow})
                           : Send{peer, Envelope::notice(Strike{PeerRole::engine, blow})});
  }
  return std::nullopt;
}

void Service::on_samples(int worker, RequestId id, Message reply) {
  const Peer peer{PeerRole::worker, worker};
  const auto is_its_share = [&](const Share& share) {
    return share.waits.find(peer) != nullptr && share.waits.find(peer)->request == id;
  };
  const auto generation = std::ranges::find_if(generations_, [&](const Generation& candidate) {
    return std::ranges::any_of(candidate.shares, is_its_share);
  });
  if (generation == generations_.end()) {
    return;
  }
  Share& share = *std::ranges::find_if(generation->shares, is_its_share);
  if (const auto action = share.waits.find(peer)->tampering) {
    auto left = tampered(std::move(reply), *action);
    if (!left) {
      return;
    }
    reply = std::move(*left);
  }
  share.waits.end(peer);
  if (const auto* error = std::get_if<Error>(&reply);
      error != nullptr && error->code == ErrorCode::bad_input) {
    answer({PeerRole::trainer, generation->trainer}, generation->id, *error);
    generations_.erase(generation);
    return;
  }
  auto* done = std::get_if<Samples>(&reply);
  if (const Obstacle complaint =
          done == nullptr
              ? failure_in(reply)
              : generation->accept(share, placement().engine_rank_on(worker), std::move(done->samples))) {
    lose({PeerRole::engine, worker}, fmt::format("worker {} failed to generate: {}", worker, *complaint));
  } else if (share.waits.empty()) {
    SamplesRecord record{.engine = *share.engine,
                         .step = format_as(next(*share.versions.rbegin())),
                         .oldest_version = format_as(*share.versions.begin()),
                         .newest_version = format_as(*share.versions.rbegin())};
    std::ranges::transform(*share.answer, std::back_inserter(record.rows), &Sample::row);
    record.rows.erase(std::ranges::unique(record.rows).begin(), record.rows.end());
    effects_.emplace_back(std::move(record));
    generation->finish(share);
  }
}

void Service::take_back(int engine) {
  for (Generation& generation : generations_) {
    for (Share& share : generation.shares) {
      if (share.engine == engine) {
        share.take_back();
      }
    }
  }
}

// No engine is late for samples while its gate is shut, and each has its whole time again afterwards.
void Service::set_gate(bool open) {
  if (std::exchange(is_open_, open) == open) {
    return;
  }
  shut_since_ = now_;
  for (Generation& generation : generations_) {
    for (Share& share : generation.shares) {
      for (const auto& [peer, wait] : std::map(share.waits.all())) {
        share.waits.begin(peer, wait, now_);
      }
    }
  }
}

void Service::fail_generations(const std::string& reason) {
  for (const Generation& generation : std::exchange(generations_, {})) {
    answer({PeerRole::trainer, generation.trainer}, generation.id, Error{ErrorCode::failed, reason});
  }
}

void Service::check_rollout_deadlines() {
  const Duration limit = setup_.job.rollout.timeout;
  if (!is_open_) {
    if (now_ >= shut_since_ + limit) {
      fail_generations(fmt::format("waited {}s (rollout.timeout) for the trainer to send continue_generation",
                                   to_seconds(limit)));
    }
    return;
  }
  // A loss changes the generations, so all who are late are found first.
  std::map<int, std::string> late;
  for (const Generation& generation : generations_) {
    for (const Share& share : generation.shares) {
      if (const auto peer = share.waits.first_overdue(now_)) {
        late.emplace(peer->index, share.waits.describe_overdue(now_));
      }
    }
  }
  for (const auto& [worker, reason] : late) {
    lose({PeerRole::engine, worker}, reason);
  }
}

}  // namespace baton::service
