#include "tests/simulation/task.hpp"

#include "tests/simulation/setup.hpp"
#include "tests/simulation/tokens.hpp"

namespace baton::simulation {

using namespace protocol;

void Task::on_request(RequestId id, Message request) {
  const bool runs_users_code =
      std::holds_alternative<Score>(request) || std::holds_alternative<TakeTurn>(request);
  const Luck luck = world_.meet(Site::in, peer(), type_of(request),
                                runs_users_code && world_.shape.slow_task != 0 ? kLongWork : kShortWork);
  const auto answer = [&](const auto& alternative) -> Message {
    if constexpr (requires { this->serve(id, alternative); }) {
      return this->serve(id, alternative);
    }
    violate("protocol", "the task is sent a '{}'", type_of(request));
  };
  unanswered_[id];
  Message body =
      luck.kind == Kind::fail ? Error{ErrorCode::failed, "it raised"} : std::visit(answer, request);
  after(luck.time, [this, id, body = std::move(body)]() mutable {
    if (unanswered_.erase(id) > 0) {
      reply(id, std::move(body));
    }
  });
}

Message Task::serve(RequestId /*id*/, const TakePrompts& take) const {
  if (take.eval_set && take.position + take.count > kEvalRows) {
    violate("evaluation", "a set of {} rows is read up to row {}", kEvalRows, take.position + take.count);
  }
  Prompts taken;
  for (std::uint64_t position = take.position; position < take.position + take.count; ++position) {
    taken.prompts.push_back(
        prompt_of(take.eval_set ? position : row_at(world_.shape, position), take.eval_set));
  }
  return taken;
}

Message Task::serve(RequestId id, const Score& score) {
  unanswered_[id] = score.samples.at(0).id;
  return scores_of(world_.shape, score.samples);
}

// An episode has up to three turns, some of them limited to a token, and most follow a tool's token.
Message Task::serve(RequestId id, const TakeTurn& take) {
  Sample sample = take.sample;
  unanswered_[id] = sample.id;
  const bool begins = sample.finish == Finish::unfinished;
  if (begins) {
    episodes_[sample.id] = {{}, 1 + static_cast<int>(mix(sample.id, 0) % 3), 0};
  }
  const auto found = episodes_.find(sample.id);
  if (found == episodes_.end()) {
    violate("turns", "the task is sent a turn of sample {}, which has no episode there", sample.id);
  }
  Episode& episode = found->second;
  if (sample.finish == Finish::aborted || sample.response.size() > episode.most_tokens ||
      sample.response.size() < episode.response.size() + (begins ? 0 : 1) ||
      !std::equal(episode.response.begin(), episode.response.end(), sample.response.begin())) {
    violate("turns", "sample {} does not go on from where its episode stands", sample.id);
  }

  const std::uint64_t bits = mix(sample.id, sample.response.size() + 1);
  const auto most_tokens = static_cast<std::size_t>(world_.shape.max_tokens);
  TurnTaken taken{.finish = Finish::unfinished};
  if (bits % 4 != 0 && sample.response.size() + (begins ? 1 : 0) < most_tokens) {
    taken.tokens.push_back(kToolToken);
    sample.response.push_back(kToolToken);
  }
  if (episode.turns_left-- == 0 || sample.response.size() == most_tokens) {
    taken.finish = episode.turns_left < 0 ? Finish::stop : Finish::length;
    taken.note = note_of(sample);
    episodes_.erase(found);
    return taken;
  }
  if (bits % 3 == 0) {
    taken.max_new_tokens = 1;
  }
  episode.most_tokens = taken.max_new_tokens ? sample.response.size() + 1 : most_tokens;
  episode.response = std::move(sample.response);
  return taken;
}

Message Task::serve(RequestId /*id*/, const CancelSamples& cancel) {
  for (const std::uint64_t sample : cancel.ids) {
    episodes_.erase(sample);
    for (auto request = unanswered_.begin(); request != unanswered_.end();) {
      if (request->second != sample) {
        ++request;
        continue;
      }
      world_.judge.count(Branch::cancelled);
      world_.judge.outline(fmt::format("the work for sample {} is cancelled", sample));
      reply(request->first, Error{ErrorCode::failed, "it was cancelled"});
      request = unanswered_.erase(request);
    }
  }
  return Ok{};
}

Message Task::serve(RequestId /*id*/, const SaveSamples& save) {
  world_.judge.samples().saved(save);
  return Ok{};
}

Message Task::serve(RequestId /*id*/, const Prepare& /*prepare*/) const {
  return Prepared{.inputs = world_.setup.inputs};
}

}  // namespace baton::simulation
