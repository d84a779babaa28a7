#include "coordinator/core/draft.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <random>
#include <span>

namespace baton::core {
namespace {

using namespace protocol;

/// The standard fixes seed_seq's output, so a sample's seed is the same on every machine.
std::uint64_t seed_of(std::uint64_t seed, std::uint64_t part) {
  std::seed_seq mixer{seed, seed >> 32U, part, part >> 32U};
  std::array<std::uint32_t, 2> halves{};
  mixer.generate(halves.begin(), halves.end());
  return std::uint64_t{halves[0]} << 32U | halves[1];
}

bool has_ended(Finish finish) { return finish == Finish::stop || finish == Finish::length; }

template <class Value>
Array<Value> tail_of(const Array<Value>& values, std::size_t start) {
  return {values.begin() + static_cast<std::ptrdiff_t>(start), values.end()};
}

template <class Value>
void replace_tail(std::vector<Value>& values, std::size_t start, const std::vector<Value>& tail) {
  values.resize(start);
  values.insert(values.end(), tail.begin(), tail.end());
}

template <class Value>
bool begins_with(const std::vector<Value>& values, const std::vector<Value>& head) {
  return std::ranges::mismatch(values, head).in2 == head.end();
}

}  // namespace

Draft::Draft(const Prompt& prompt, std::uint64_t first_id, int samples, std::uint64_t job_seed,
             bool has_turns)
    : has_turns_(has_turns), unfinished_(samples) {
  for (std::uint64_t id = first_id; id < first_id + samples; ++id) {
    slots_.push_back({{id, prompt.row, seed_of(job_seed, id), prompt.tokens, {}, {}, {}, Finish::unfinished},
                      first_need()});
  }
}

Draft::Draft(const CarriedGroup& carried, bool has_turns)
    : begun(carried.begun), passes(carried.passes), has_turns_(has_turns) {
  for (const Sample& sample : carried.samples) {
    const bool ended = has_ended(sample.finish);
    slots_.push_back({.sample = sample,
                      .need = ended ? Need::nothing : first_need(),
                      .note = slots_.size() < carried.notes.size() ? carried.notes[slots_.size()] : ""});
    unfinished_ += ended ? 0 : 1;
  }
}

Generate Draft::generate(int index, Sampling sampling) const {
  const Slot& slot = slots_[index];
  const std::size_t start = slot.turn_start;
  Sample sample = blank(index);
  const auto earlier = std::span(slot.sample.response).first(start);
  sample.prompt.insert(sample.prompt.end(), earlier.begin(), earlier.end());
  sample.response = tail_of(slot.sample.response, start);
  sample.logprobs = tail_of(slot.sample.logprobs, start);
  sample.versions = tail_of(slot.sample.versions, start);
  // Otherwise each turn would draw the numbers of the first.
  sample.seed = start == 0 ? sample.seed : seed_of(sample.seed, start);

  const int room = sampling.max_new_tokens - static_cast<int>(start);
  sampling.max_new_tokens = std::min(room, slot.turn_tokens.value_or(room));
  sampling.stop_tokens = slot.turn_stop_tokens.value_or(sampling.stop_tokens);
  return {{std::move(sample)}, std::move(sampling)};
}

Sample Draft::blank(int index) const {
  const Sample& sample = slots_[index].sample;
  return {sample.id, sample.row, sample.seed, sample.prompt, {}, {}, {}, Finish::unfinished};
}

void Draft::take_tokens(int index, const Sample& answer) {
  Slot& slot = slots_[index];
  replace_tail(slot.sample.response, slot.turn_start, answer.response);
  replace_tail(slot.sample.logprobs, slot.turn_start, answer.logprobs);
  replace_tail(slot.sample.versions, slot.turn_start, answer.versions);
  if (!has_ended(answer.finish)) {
    return;
  }
  slot.sample.finish = answer.finish;
  if (has_turns_) {
    slot.need = Need::turn;
  } else {
    finish(slot);
  }
}

Complaint Draft::take_turn(int index, TurnTaken turn, int max_new_tokens) {
  Slot& slot = slots_[index];
  Sample& sample = slot.sample;
  const bool goes_on = turn.finish == Finish::unfinished;
  const std::size_t length = sample.response.size() + turn.tokens.size();
  if (std::cmp_greater(length + (goes_on ? 1 : 0), max_new_tokens) || turn.max_new_tokens.value_or(1) < 1) {
    return fmt::format("a turn of sample {} (row {}) does not fit in rollout.max_new_tokens", sample.id,
                       sample.row);
  }
  if (!goes_on && (!has_ended(turn.finish) || sample.response.empty())) {
    return fmt::format("sample {} (row {}) ended as {} with {} tokens", sample.id, sample.row,
                       name_of(turn.finish), sample.response.size());
  }
  sample.response.insert(sample.response.end(), turn.tokens.begin(), turn.tokens.end());
  sample.logprobs.resize(length, 0);
  sample.versions.resize(length, kNotSampled);
  sample.finish = turn.finish;
  slot.need = Need::tokens;
  slot.turn_start = length;
  slot.turn_tokens = turn.max_new_tokens;
  slot.turn_stop_tokens = std::move(turn.stop_tokens);
  slot.note = std::move(turn.note).value_or("");
  if (!goes_on) {
    finish(slot);
  }
  return std::nullopt;
}

Complaint Draft::take_scores(Scores scores) {
  if (scores.rewards.size() != slots_.size()) {
    return fmt::format("{} rewards came for {} samples", scores.rewards.size(), slots_.size());
  }
  if (scores.outcomes && scores.outcomes->size() != slots_.size()) {
    return fmt::format("{} outcomes came for {} samples", scores.outcomes->size(), slots_.size());
  }
  scores_ = std::move(scores);
  return std::nullopt;
}

void Draft::finish(Slot& slot) {
  slot.need = Need::nothing;
  --unfinished_;
}

void Draft::restart_unfinished() {
  for (int index = 0; index < size(); ++index) {
    if (need(index) != Need::nothing) {
      slots_[index] = {blank(index), first_need()};
    }
  }
}

void Draft::restart() {
  for (int index = 0; index < size(); ++index) {
    slots_[index] = {blank(index), first_need()};
  }
  unfinished_ = size();
  scores_.reset();
  begun.reset();
}

Score Draft::score() const {
  return {.samples = samples(), .notes = has_turns_ ? std::optional(notes()) : std::nullopt};
}

CarriedGroup Draft::carried(std::uint64_t position) const {
  CarriedGroup group{position, begun, passes, samples(), has_turns_ ? notes() : std::vector<std::string>()};
  for (int index = 0; index < size() && has_turns_; ++index) {
    if (need(index) != Need::nothing) {
      group.samples[index] = blank(index);
    }
  }
  return group;
}

std::vector<Sample> Draft::samples() const {
  std::vector<Sample> samples;
  std::ranges::transform(slots_, std::back_inserter(samples), &Slot::sample);
  return samples;
}

std::vector<std::string> Draft::notes() const {
  std::vector<std::string> notes;
  std::ranges::transform(slots_, std::back_inserter(notes), &Slot::note);
  return notes;
}

Complaint flaw_in(const Sample& asked, const Sample& answer, Version served, bool was_paused,
                  std::optional<Version> swapped_in) {
  if (answer.id != asked.id || answer.row != asked.row || answer.prompt != asked.prompt) {
    return "came back as another sample";
  }
  const bool was_cut = was_paused && answer.finish == Finish::aborted;
  if (!has_ended(answer.finish) && !was_cut) {
    return fmt::format("came back {}", name_of(answer.finish));
  }
  const std::size_t tokens = answer.response.size();
  if ((tokens == 0 && !was_cut) || answer.logprobs.size() != tokens || answer.versions.size() != tokens) {
    return fmt::format("has {} tokens, {} log-probabilities and {} versions", tokens, answer.logprobs.size(),
                       answer.versions.size());
  }
  if (!begins_with(answer.response, asked.response) || !begins_with(answer.logprobs, asked.logprobs) ||
      !begins_with(answer.versions, asked.versions)) {
    return "does not go on from the tokens that it had";
  }
  for (const int version : std::span(answer.versions).subspan(asked.versions.size())) {
    if (Version{version} < served || Version{version} > std::max(served, swapped_in.value_or(served))) {
      return fmt::format("has a token of version {}, and the gate opened for version {}", version, served);
    }
    served = Version{version};
  }
  return std::nullopt;
}

}  // namespace baton::core
