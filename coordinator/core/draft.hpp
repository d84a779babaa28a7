#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/messages.hpp"

namespace baton::core {

/// Why an answer cannot be trusted; nothing once it is taken.
using Complaint = std::optional<std::string>;

/// A prompt's samples, from their first token to their rewards.
class Draft {
 public:
  enum class Need : std::uint8_t { turn, tokens, nothing };

  /// A sample's seed follows from `job_seed` and its id.
  Draft(const protocol::Prompt& prompt, std::uint64_t first_id, int samples, std::uint64_t job_seed,
        bool has_turns);
  Draft(const protocol::CarriedGroup& carried, bool has_turns);

  int size() const { return static_cast<int>(slots_.size()); }
  std::uint64_t row() const { return slots_.front().sample.row; }
  const protocol::Sample& sample(int index) const { return slots_[index].sample; }
  Need need(int index) const { return slots_[index].need; }
  bool is_whole() const { return unfinished_ == 0; }

  /// What an engine is asked. Earlier turns are part of its prompt, so it need know nothing of them.
  protocol::Generate generate(int index, protocol::Sampling sampling) const;
  /// As it was before its first token.
  protocol::Sample blank(int index) const;
  /// The answer to `generate`, once it has passed `flaw_in`.
  void take_tokens(int index, const protocol::Sample& answer);
  Complaint take_turn(int index, protocol::TurnTaken turn, int max_new_tokens);
  Complaint take_scores(protocol::Scores scores);

  /// A rollout function cannot go on in another process.
  void restart_unfinished();
  void restart();

  protocol::Score score() const;
  const std::optional<protocol::Scores>& scores() const { return scores_; }
  protocol::ScoredGroup scored() const { return {samples(), scores_.value()}; }
  protocol::CarriedGroup carried(std::uint64_t position) const;

  /// No token is older. Absent until the group is admitted.
  std::optional<protocol::Version> begun;
  /// Steps that were filled without it, under max_staleness 0.
  int passes = 0;
  /// An answer to an earlier attempt is void.
  std::uint64_t attempt = 0;

 private:
  struct Slot {
    protocol::Sample sample;
    Need need;
    /// Where in the response the turn that is being sampled begins.
    std::size_t turn_start = 0;
    std::optional<int> turn_tokens;
    std::optional<std::vector<std::int32_t>> turn_stop_tokens;
    std::string note;
  };

  Need first_need() const { return has_turns_ ? Need::turn : Need::tokens; }
  void finish(Slot& slot);
  std::vector<protocol::Sample> samples() const;
  std::vector<std::string> notes() const;

  bool has_turns_;
  std::vector<Slot> slots_;
  int unfinished_ = 0;
  std::optional<protocol::Scores> scores_;
};

/// What is wrong with an engine's answer for one sample, when its gate opened for version `served`. Later
/// ones may have been swapped in since, up to `swapped_in`.
Complaint flaw_in(const protocol::Sample& asked, const protocol::Sample& answer, protocol::Version served,
                  bool was_paused, std::optional<protocol::Version> swapped_in = std::nullopt);

}  // namespace baton::core
