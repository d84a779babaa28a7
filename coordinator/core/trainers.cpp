#include "coordinator/core/trainers.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "coordinator/core/step_record.hpp"

namespace baton::core {

using namespace protocol;

std::optional<std::string> Trainers::hold(int rank, RequestId id, const Message& request,
                                          Version next_version) {
  Rank& state = ranks_[rank];
  if (state.held) {
    return fmt::format("trainer {} is still waiting for the reply to its {}", rank, name_of(state.duty));
  }
  if (type_of(request) != name_of(state.duty)) {
    return fmt::format("trainer {} sent {} where {} was due", rank, type_of(request), name_of(state.duty));
  }
  if (const auto* publish = std::get_if<Publish>(&request)) {
    if (publish->version != next_version) {
      return fmt::format("trainer {} published version {} where {} was due", rank, publish->version,
                         next_version);
    }
    if (const auto name = reserved_metric(publish->metrics)) {
      return fmt::format("the metric '{}' needs another name: step, time/, reward/ and response/ are Baton's",
                         *name);
    }
    metrics_[rank] = publish->metrics;
    state.fingerprints = publish->fingerprints.value_or(std::vector<Fingerprint>());
    state.saves_checkpoints = publish->saves_checkpoints;
    state.republishes = publish->republishes;
  }
  state.held = id;
  return std::nullopt;
}

bool Trainers::are_between_steps() const {
  return std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.duty == Duty::next_batch; });
}

bool Trainers::save_checkpoints() const { return std::ranges::all_of(ranks_, &Rank::saves_checkpoints); }

Envelope Trainers::answer(int rank, Message reply) {
  Rank& state = ranks_[rank];
  if (state.duty == Duty::publish) {
    state.duty = Duty::next_batch;
  } else if (state.duty == Duty::leave) {
    state.duty = Duty::exit;
  } else {
    state.duty = std::holds_alternative<Finished>(reply) ? Duty::leave : Duty::publish;
  }
  return Envelope::reply(std::exchange(state.held, std::nullopt).value(), std::move(reply));
}

std::optional<std::pair<int, int>> Trainers::disagreement() const {
  std::map<std::uint64_t, std::pair<int, std::uint64_t>> first_holders;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    for (const auto& [tensors, values] : ranks_[rank].fingerprints) {
      const auto [first, expected] = first_holders.try_emplace(tensors, rank, values).first->second;
      if (values != expected) {
        return std::pair(first, rank);
      }
    }
  }
  return std::nullopt;
}

}  // namespace baton::core
