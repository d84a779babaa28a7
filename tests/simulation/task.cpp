#include "tests/simulation/task.hpp"

#include "tests/simulation/setup.hpp"

namespace baton::simulation {

using namespace protocol;

void Task::on_request(RequestId id, Message request) {
  queue_work([this, id, request = std::move(request)] {
    const Luck luck = world_.meet(Site::in, peer(), type_of(request), kShortWork);
    Message body = luck.kind == Kind::fail ? Error{ErrorCode::failed, "it raised"} : answer(request);
    after(luck.time, [this, id, body = std::move(body)]() mutable {
      reply(id, std::move(body));
      end_work();
    });
  });
}

Message Task::answer(const Message& request) const {
  if (const auto* take = std::get_if<TakePrompts>(&request)) {
    Prompts taken;
    for (int index = 0; index < take->count; ++index) {
      taken.prompts.push_back({row_at(world_.shape, take->position + index)});
    }
    return taken;
  }
  if (const auto* score = std::get_if<Score>(&request)) {
    Scores scores;
    for (const Sample& sample : score->samples) {
      scores.rewards.push_back(sample.response.at(0) % 1000);
    }
    return scores;
  }
  return Prepared{.inputs = world_.setup.inputs};
}

}  // namespace baton::simulation
