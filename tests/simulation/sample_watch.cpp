#include "tests/simulation/sample_watch.hpp"

#include <cmath>
#include <numeric>

#include "tests/simulation/judge.hpp"
#include "tests/simulation/random.hpp"
#include "tests/simulation/setup.hpp"
#include "tests/simulation/tokens.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

std::uint64_t hash_of_token(const Sample& sample, std::size_t index) {
  return mix(mix(hash_of_context(sample, index + 1), sample.versions[index]),
             std::bit_cast<std::uint32_t>(sample.logprobs[index]));
}

bool is_finished(const Sample& sample) {
  return sample.finish == Finish::stop || sample.finish == Finish::length;
}

/// The group as a trainer must get it.
protocol::Group scorable_part(const Shape& shape, const std::vector<Sample>& samples) {
  const Scores scores = scores_of(shape, samples);
  protocol::Group group;
  for (std::size_t index = 0; index < samples.size(); ++index) {
    if (scores.outcome_of(index) == RewardOutcome::scored) {
      group.samples.push_back(samples[index]);
      group.rewards.push_back(scores.rewards[index]);
    }
  }
  return group;
}

}  // namespace

void SampleWatch::return_to(const std::optional<core::Checkpoint>& checkpoint) {
  step_ = checkpoint ? format_as(checkpoint->version) : 0;
  evaluated_.erase(evaluated_.lower_bound({step_ + 1, ""}), evaluated_.end());
  reached_.clear();
  begun_.clear();
  finished_.clear();
  held_out_.clear();
  finished_at_commit_.clear();
  batch_.clear();
  saved_.clear();
  lacks_a_file_ = false;
  filtered_.clear();
  missed_.clear();
  if (!checkpoint) {
    return;
  }
  for (const CarriedGroup& group : checkpoint->carried) {
    for (const Sample& sample : group.samples) {
      // An unfinished episode begins anew.
      if (!sample.response.empty() && (shape_.turns == 0 || is_finished(sample))) {
        reached_[sample.id] = sample.prompt.size() + sample.response.size();
        count(Branch::tokens_carried);
      }
    }
  }
}

void SampleWatch::sampled(const Sample& sample, Origin origin, bool calm) {
  tokens_[hash_of_token(sample, sample.response.size() - 1)] = origin;
  const std::size_t context = sample.prompt.size() + sample.response.size();
  if (sample.id < kFirstEvalId && std::exchange(reached_[sample.id], context) >= context && calm &&
      shape_.max_staleness > 0) {
    violate("no_waste", "sample {} has a token drawn again, though nothing has failed", sample.id);
  }
}

void SampleWatch::saved(const SaveSamples& save) {
  if (!save.eval_set) {
    saved_[save.step] = save.groups;
  }
}

void SampleWatch::sent(const Message& message) {
  if (const auto* generate = std::get_if<Generate>(&message)) {
    on(*generate);
  } else if (const auto* score = std::get_if<Score>(&message)) {
    on(*score);
  } else if (const auto* batch = std::get_if<Batch>(&message)) {
    on(*batch);
  }
}

void SampleWatch::on(const Generate& generate) {
  for (const Sample& sample : generate.samples) {
    if (sample.id >= kFirstEvalId) {
      continue;
    }
    // A step that is being trained has left room for as many groups.
    const int most = facts_of(shape_).surplus_groups + shape_.prompts * (shape_.max_staleness > 0 ? 2 : 1);
    if (begun_.try_emplace(position_of(sample), step_).second && std::ssize(begun_) > most) {
      violate("in_flight", "{} groups are between their first token and the end of their step",
              begun_.size());
    }
    if (shape_.max_staleness > 0 && finished_.contains(position_of(sample))) {
      violate("no_waste", "the group at position {} is whole, and goes to an engine again",
              position_of(sample));
    }
  }
}

void SampleWatch::on(const Score& score) {
  require_finished(score);
  const Sample& first = score.samples.front();
  if (!score.eval_set) {
    finished_[position_of(first)] = score.samples;
    return;
  }
  held_out_[{*score.eval_set, first.row}] = score.samples;
}

void SampleWatch::require_finished(const Score& score) const {
  const int size = score.eval_set ? kEvalSamples : shape_.samples;
  if (std::ssize(score.samples) != size) {
    violate("whole_samples", "a group of {} samples is scored, not of {}", score.samples.size(), size);
  }
  const Sample& first = score.samples.front();
  const std::uint64_t row =
      score.eval_set ? (first.id - kFirstEvalId) / size : row_at(shape_, position_of(first));
  for (int index = 0; index < size; ++index) {
    const Sample& sample = score.samples[index];
    if (sample.id != first.id + index || sample.row != row ||
        sample.prompt != prompt_of(row, score.eval_set).tokens) {
      violate("whole_samples", "sample {} is scored with another group or prompt than its own", sample.id);
    }
    require_sampled(sample);
    const bool is_at_its_end = shape_.turns != 0 ? score.notes && score.notes->at(index) == note_of(sample)
                               : sample.finish == Finish::stop
                                   ? !sample.response.empty() && sample.response.back() == kStopToken
                                   : std::ssize(sample.response) == shape_.max_tokens;
    if (!is_finished(sample) || !is_at_its_end || std::ssize(sample.response) > shape_.max_tokens) {
      violate("whole_samples", "sample {} is scored as '{}' with {} tokens, which is not where it ends",
              sample.id, name_of(sample.finish), sample.response.size());
    }
  }
}

void SampleWatch::require_sampled(const Sample& sample) const {
  if (sample.logprobs.size() != sample.response.size() || sample.versions.size() != sample.response.size()) {
    violate("tokens", "sample {} lacks a version or a log-probability", sample.id);
  }
  for (std::size_t index = 0; index < sample.response.size(); ++index) {
    const std::int32_t version = sample.versions[index];
    if (sample.response[index] == kToolToken) {
      if (version != kNotSampled || sample.logprobs[index] != 0) {
        violate("tokens", "token {} of sample {} is a tool's, and is not masked", index, sample.id);
      }
    } else if (const auto token = tokens_.find(hash_of_token(sample, index));
               token == tokens_.end() || token->second.weights != lineage_.at(version)) {
      violate("tokens", "no engine has drawn token {} of sample {} from version {}", index, sample.id,
              version);
    }
  }
}

void SampleWatch::on(const Batch& batch) {
  for (const protocol::Group& group : batch.groups) {
    if (group.samples.empty() || !batch_.emplace(position_of(group.samples[0]), group).second) {
      violate("batch", "step {} has a group twice, or an empty one", batch.step);
    }
    for (const Sample& sample : group.samples) {
      require_sampled(sample);
      std::set<std::int32_t> versions(sample.versions.begin(), sample.versions.end());
      versions.erase(kNotSampled);
      const int lag = versions.empty() ? 0 : batch.step - 1 - *versions.begin();
      if (lag > shape_.max_staleness) {
        violate("staleness", "the batch of step {} has a token of version {}, and the bound is {}",
                batch.step, *versions.begin(), shape_.max_staleness);
      }
      if (lag > 0 && lag == shape_.max_staleness) {
        count(Branch::at_the_bound);
      }
      if (versions.size() > 1) {
        count(Branch::several_versions);
      }
    }
  }
}

void SampleWatch::on(const core::FilteredRecord& record) {
  const auto group = finished_.extract(record.position);
  if (!group || !scores_of(shape_, group.mapped()).filtered) {
    violate("filter", "position {} is dropped, which the filter has not asked for", record.position);
  }
  begun_.erase(record.position);
  finished_at_commit_.erase(record.position);
  ++filtered_[record.step];
  // Only a drop that leaves the step short counts against the limit.
  if (std::ssize(finished_) < shape_.prompts && ++missed_[record.step] > shape_.filter) {
    violate("filter", "more than {} groups are dropped for step {}", shape_.filter, record.step);
  }
  count(Branch::filtered);
}

void SampleWatch::on(const core::StepRecord& record) {
  require_files();
  if (shape_.is_plain() && !has_lost_a_request_) {
    require_static_shares(record);
  }
  for (const std::uint64_t position : record.positions) {
    require_trained(record, position);
  }
  if (!batch_.empty()) {
    violate("batch", "step {} has trained position {}, and does not say so", record.step,
            batch_.begin()->first);
  }
  saved_.erase(record.step);
  step_ = record.step;
  for (const auto& [position, steps] : begun_) {
    if (step_ > steps + facts_of(shape_).patience()) {
      violate("no_starvation", "position {} was begun after step {}, and step {} has not trained it",
              position, steps, step_);
    }
  }
  finished_at_commit_.clear();
  for (const auto& [position, samples] : finished_) {
    finished_at_commit_.insert(position);
  }
}

void SampleWatch::require_trained(const core::StepRecord& record, std::uint64_t position) {
  const auto scored = finished_.extract(position);
  if (!scored) {
    violate("batch", "step {} has position {}, which has not been scored", record.step, position);
  }
  const protocol::Group wanted = scorable_part(shape_, scored.mapped());
  const auto trained = batch_.extract(position);
  if (trained ? trained.mapped().samples != wanted.samples || trained.mapped().rewards != wanted.rewards
              : !wanted.samples.empty()) {
    violate("batch", "step {} has not trained the scorable samples of position {}, with their rewards",
            record.step, position);
  }
  if (wanted.samples.size() < scored.mapped().size()) {
    count(Branch::unscorable);
  }
  if (scores_of(shape_, scored.mapped()).filtered) {
    if (std::ranges::none_of(filtered_, [&](const auto& step) { return step.second >= shape_.filter; })) {
      violate("filter", "step {} trains position {}, which it had room to drop", record.step, position);
    }
    count(Branch::kept_despite_filter);
  }
  const auto& saved = saved_[record.step];
  if (shape_.saves_samples != 0 && std::ranges::count(saved, scored.mapped(), &ScoredGroup::samples) != 1) {
    lacks_a_file_ = true;
  }
  begun_.erase(position);
}

// On a CPU a token's rounding depends on the rest of its batch.
void SampleWatch::require_static_shares(const core::StepRecord& record) const {
  const auto is_shared_among = [&](int shares) {
    std::vector<std::uint64_t> companies(shares);
    const std::uint64_t first = record.positions.front();
    for (std::uint64_t id = first * shape_.samples; id < (first + shape_.prompts) * shape_.samples; ++id) {
      companies[(id / shape_.samples - first) % shares] += mix(id, 0);
    }
    return std::ranges::all_of(batch_, [&](const auto& entry) {
      return tokens_.at(hash_of_token(entry.second.samples.front(), 0)).company ==
             companies[(entry.first - first) % shares];
    });
  };
  if (std::ranges::none_of(std::views::iota(1, shape_.placement().engines() + 1), is_shared_among)) {
    violate("reproducible", "the samples of step {} were not decoded in shares by position", record.step);
  }
}

void SampleWatch::on(const core::Checkpoint& record) const {
  if (shape_.max_staleness == 0) {
    return;
  }
  for (const std::uint64_t position : finished_at_commit_) {
    const auto group = std::ranges::find(record.carried, position, &CarriedGroup::position);
    if (group == record.carried.end() || group->samples != finished_.at(position)) {
      violate("no_waste", "the checkpoint of version {} lacks the whole group at position {}", record.version,
              position);
    }
  }
}

void SampleWatch::on(const core::EvalRecord& record) {
  const int set = std::stoi(record.set);
  std::vector<double> rewards;
  for (std::uint64_t row = 0; row < kEvalRows; ++row) {
    const auto group = held_out_.extract({set, row});
    if (!group) {
      violate("evaluation", "row {} of set {} has not been scored on version {}", row, set, record.version);
    }
    for (const Sample& sample : group.mapped()) {
      if (std::ranges::any_of(sample.versions, [&](int version) {
            return version != kNotSampled && Version{version} != record.version;
          })) {
        violate("evaluation", "version {} is evaluated with another's tokens", record.version);
      }
    }
    std::ranges::copy(scorable_part(shape_, group.mapped()).rewards, std::back_inserter(rewards));
  }
  const double mean =
      std::accumulate(rewards.begin(), rewards.end(), 0.0) / static_cast<double>(rewards.size());
  const auto passed = static_cast<double>(
      std::ranges::count_if(rewards, [](double reward) { return reward >= kPassReward; }));
  const auto differs = [&](const char* name, double value) {
    return !(std::abs(record.metrics.at(name).value_or(NAN) - value) < 1e-9);
  };
  if (differs("reward/mean", mean) ||
      (shape_.unscorable == 0 && differs("pass@1", passed / (kEvalRows * kEvalSamples)))) {
    violate("evaluation", "the results of set {} on version {} are not those of its samples", set,
            record.version);
  }
  evaluated_.emplace(format_as(record.version), record.set);
  count(Branch::evaluated);
}

// A step that has begun to train is finished even if its file cannot be written, and then the job stops.
void SampleWatch::require_files() const {
  if (lacks_a_file_) {
    violate("saved_samples", "the job goes on, though step {} has ended without its file", step_);
  }
}

void SampleWatch::check_result() const {
  require_files();
  for (int version = 0; version <= shape_.steps; ++version) {
    for (int set = 0; set < shape_.eval_sets; ++set) {
      const bool is_due = version % shape_.eval_every == 0 || version == shape_.steps;
      if (is_due != evaluated_.contains({version, std::to_string(set)})) {
        violate("evaluation", "set {} has {} evaluated on version {}", set, is_due ? "not been" : "been",
                version);
      }
    }
  }
}

}  // namespace baton::simulation
