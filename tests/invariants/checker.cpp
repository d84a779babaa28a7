#include "tests/invariants/checker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace baton::invariants {
namespace {

using core::Holding;
using protocol::Phase;
using protocol::PhaseStatus;
using protocol::Version;

template <class... Args>
Violation broken(Promise promise, fmt::format_string<Args...> format, Args&&... args) {
  return {promise, fmt::format(format, std::forward<Args>(args)...)};
}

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

std::vector<std::uint64_t> Checker::committed_rows() const {
  return {stream_.begin(), stream_.begin() + static_cast<std::ptrdiff_t>(position())};
}

Verdict Checker::on(const core::PhaseRecord& record) {
  const auto& [version, phase, status, seconds] = record.phase;
  Rank& rank = ranks_[record.worker];
  if (status == PhaseStatus::skipped) {
    return std::nullopt;
  }
  rank.gate_open = false;
  if (status == PhaseStatus::failed || phase == Phase::restore) {
    rank = {};
  } else if (phase == Phase::copy) {
    rank = {.copied = version};
  } else if (phase == Phase::finalize) {
    rank.verified.reset();
  } else if (phase == Phase::verify) {
    rank.verified = rank.copied == version ? rank.copied : std::nullopt;
  } else if (phase == Phase::continue_generation) {
    rank.gate_open = true;
  }
  return std::nullopt;
}

Verdict Checker::on(const core::SamplesRecord& record) {
  if (auto violation = check_gates(record)) {
    return violation;
  }
  if (auto violation = check_turn(record.step, record.oldest_version, record.newest_version)) {
    return violation;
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
    if (!rank.gate_open) {
      return broken(Promise::gate, "engine {} gave samples while the gate of worker {} was shut",
                    record.engine, worker);
    }
    for (const std::int32_t version : {record.oldest_version, record.newest_version}) {
      if (rank.verified != Version{version}) {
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
      !std::ranges::is_permutation(record.rows, sampled_)) {
    return broken(Promise::each_prompt_once,
                  "step {} has {} prompts, trained rows {} and took samples for {}", record.step,
                  facts_.prompts_per_step, fmt::join(record.rows, " "), fmt::join(sampled_, " "));
  }
  if (auto violation = extend_stream(record)) {
    return violation;
  }
  sampled_.clear();
  ++step_;
  return std::nullopt;
}

Verdict Checker::extend_stream(const core::StepRecord& record) {
  std::size_t at = position();
  for (const std::uint64_t row : record.rows) {
    if (at == stream_.size()) {
      const auto epoch = stream_.end() - static_cast<std::ptrdiff_t>(at % facts_.data_rows);
      if (std::find(epoch, stream_.end(), row) != stream_.end()) {
        return broken(Promise::each_prompt_once, "step {} trains row {} a second time in epoch {}",
                      record.step, row, at / facts_.data_rows);
      }
      stream_.push_back(row);
    } else if (stream_[at] != row) {
      return broken(Promise::each_prompt_once, "step {} comes again with row {} in the place of row {}",
                    record.step, row, stream_[at]);
    }
    ++at;
  }
  return std::nullopt;
}

Verdict Checker::on(const core::Checkpoint& record) {
  if (record.version != Version{step_}) {
    return broken(Promise::step_order, "a checkpoint of version {} follows step {}", record.version, step_);
  }
  if (record.position != position()) {
    return broken(Promise::each_prompt_once,
                  "the checkpoint of version {} is at position {}, after {} prompts", record.version,
                  record.position, position());
  }
  checkpoint_ = step_;
  return std::nullopt;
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
  sampled_.clear();
}

std::size_t Checker::position() const { return static_cast<std::size_t>(step_) * facts_.prompts_per_step; }

}  // namespace baton::invariants
