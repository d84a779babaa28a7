#include "tests/invariants/checker.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace baton::invariants {
namespace {

using core::Holding;
using protocol::Phase;
using protocol::PhaseStatus;
using protocol::Version;

}  // namespace

std::string Violation::describe() const { return fmt::format("{}: {}", protocol::name_of(promise), detail); }

Verdict Checker::start(Version version) {
  // A run can die between committing a checkpoint and logging it, so a later version is possible.
  const int step = format_as(version);
  if (step < checkpoint_ || step > step_) {
    return broken(Promise::step_order, "a run starts at version {}, after step {} and a checkpoint of {}",
                  step, step_, checkpoint_);
  }
  return_to(step);
  return std::nullopt;
}

Verdict Checker::check(const core::Record& record) {
  return std::visit(
      [this](const auto& alternative) -> Verdict {
        if constexpr (requires { this->on(alternative); }) {
          return this->on(alternative);
        }
        return std::nullopt;
      },
      record);
}

Verdict Checker::on(const core::PhaseRecord& record) {
  const auto& [version, phase, status, seconds] = record.phase;
  Rank& rank = ranks_[record.worker];
  if (status == PhaseStatus::skipped) {
    return std::nullopt;
  }
  rank.gate_open = false;
  if (phase == Phase::restore) {
    rank = {};
  } else if (status == PhaseStatus::failed) {
    rank = {.served = rank.served};
  } else if (phase == Phase::copy) {
    rank = {.copied = version};
  } else if (phase == Phase::finalize) {
    rank.verified.reset();
  } else if (phase == Phase::verify) {
    rank.verified = rank.copied == version ? rank.copied : std::nullopt;
  } else if (phase == Phase::continue_generation) {
    rank.gate_open = true;
    rank.served = rank.verified;
    if (rank.verified == version) {
      opened_[record.worker].insert(version);
    }
  }
  return std::nullopt;
}

Verdict Checker::on(const core::SamplesRecord& record) {
  if (auto violation = check_gates(record)) {
    return violation;
  }
  if (auto violation =
          check_turn(record.step, record.oldest_version, record.newest_version - (facts_.shadow ? 1 : 0))) {
    return violation;
  }
  if (facts_.streams) {
    return std::nullopt;
  }
  sampled_.insert(sampled_.end(), record.rows.begin(), record.rows.end());
  if (std::cmp_greater(sampled_.size(), facts_.prompts_per_step)) {
    return broken(Promise::each_prompt_once, "step {} has {} prompts, and took samples for rows {}",
                  record.step, facts_.prompts_per_step, fmt::join(sampled_, " "));
  }
  return std::nullopt;
}

Verdict Checker::check_gates(const core::SamplesRecord& record) {
  const int first = record.engine * facts_.engine_ranks;
  for (int worker = first; worker < first + (facts_.servers ? 1 : facts_.engine_ranks); ++worker) {
    const Rank& rank = ranks_[worker];
    if (!rank.gate_open && !facts_.streams) {
      return broken(Promise::gate, "engine {} gave samples while the gate of worker {} was shut",
                    record.engine, worker);
    }
    for (const std::int32_t version : {record.oldest_version, record.newest_version}) {
      if (facts_.shadow ? !opened_[worker].contains(Version{version})
                        : (facts_.streams ? rank.served : rank.verified) != Version{version}) {
        return broken(Promise::gate, "engine {} gave tokens of version {}, which worker {} has not verified",
                      record.engine, version, worker);
      }
    }
  }
  return std::nullopt;
}

Verdict Checker::check_turn(int step, std::int32_t oldest_version, std::int32_t newest_version) const {
  if (step != step_ + 1 || step > facts_.steps) {
    return broken(Promise::step_order, "step {} follows step {} of {}", step, step_, facts_.steps);
  }
  if (oldest_version < step_ - facts_.max_staleness || newest_version > step_) {
    return broken(Promise::staleness, "step {} has tokens of versions {} to {}, and the bound is {}", step,
                  oldest_version, newest_version, facts_.max_staleness);
  }
  return std::nullopt;
}

Verdict Checker::on(const core::LeaseRecord& record) {
  // A sleep's record does not say whether the weights went too, or only the KV cache.
  if (!record.held.contains(Holding::engine_weights)) {
    ranks_.erase(record.device);
    opened_.erase(record.device);
  }
  if (record.bytes > record.budget) {
    return broken(Promise::lease, "device {} holds {} bytes of a budget of {}", record.device, record.bytes,
                  record.budget);
  }
  for (const auto& [engines, trainers] : {std::pair(Holding::kv_cache, Holding::trainer_weights),
                                          std::pair(Holding::kv_cache, Holding::optimizer),
                                          std::pair(Holding::engine_weights, Holding::optimizer)}) {
    if (facts_.offload && record.held.contains(engines) && record.held.contains(trainers)) {
      return broken(Promise::lease, "device {} holds {} beside {}", record.device, protocol::name_of(engines),
                    protocol::name_of(trainers));
    }
  }
  return std::nullopt;
}

Verdict Checker::on(const core::RecoveryRecord& record) {
  if (record.remedy == core::Remedy::roll_back) {
    if (record.version != Version{checkpoint_}) {
      return broken(Promise::step_order, "a roll-back goes to version {}, and the last checkpoint is of {}",
                    record.version, checkpoint_);
    }
    return_to(checkpoint_);
  } else if (record.peer.role == protocol::PeerRole::engine) {
    std::erase_if(ranks_,
                  [&](const auto& rank) { return rank.first / facts_.engine_ranks == record.peer.index; });
  }
  return std::nullopt;
}

Verdict Checker::on(const core::StepRecord& record) {
  if (auto violation = check_turn(record.step, record.oldest_version, record.newest_version)) {
    return violation;
  }
  if (std::cmp_not_equal(record.rows.size(), facts_.prompts_per_step) ||
      (!facts_.streams && !std::ranges::is_permutation(record.rows, sampled_))) {
    return broken(Promise::each_prompt_once,
                  "step {} has {} prompts, trained rows {} and took samples for {}", record.step,
                  facts_.prompts_per_step, fmt::join(record.rows, " "), fmt::join(sampled_, " "));
  }
  if (auto violation = stream_.train(record)) {
    return violation;
  }
  sampled_.clear();
  ++step_;
  return std::nullopt;
}

Verdict Checker::on(const core::FilteredRecord& record) { return stream_.filter(record, step_ + 1); }

Verdict Checker::on(const core::EvalRecord& record) const {
  if (record.version != Version{step_}) {
    return broken(Promise::step_order, "an evaluation of version {} follows step {}", record.version, step_);
  }
  return std::nullopt;
}

Verdict Checker::on(const core::Checkpoint& record) {
  if (record.version != Version{step_}) {
    return broken(Promise::step_order, "a checkpoint of version {} follows step {}", record.version, step_);
  }
  checkpoint_ = step_;
  return stream_.keep(record);
}

Verdict Checker::on(const core::End& record) const {
  if (!record.failure && step_ != facts_.steps) {
    return broken(Promise::step_order, "the job says that it is done after step {} of {}", step_,
                  facts_.steps);
  }
  return std::nullopt;
}

void Checker::return_to(int step) {
  step_ = step;
  checkpoint_ = step;
  ranks_.clear();
  opened_.clear();
  sampled_.clear();
  stream_.return_to(step);
}

}  // namespace baton::invariants
