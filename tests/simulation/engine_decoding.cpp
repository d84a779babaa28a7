#include "tests/simulation/engine.hpp"
#include "tests/simulation/tokens.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

bool is_decoding(const Sample& sample) { return sample.finish == Finish::unfinished; }

}  // namespace

void Engine::generate(Generate request, OnAnswer done) {
  std::uint64_t key = 0;
  for (Sample& sample : request.samples) {
    if (sample.finish == Finish::stop || sample.finish == Finish::length ||
        std::ssize(sample.response) >= request.sampling.max_new_tokens) {
      violate("protocol", "{} is sent sample {}, which cannot go on", name_of(peer()), sample.id);
    }
    sample.finish = Finish::unfinished;
    key = mix(key, hash_of_context(sample, sample.response.size()));
  }
  after({}, [this, request = Request{std::move(request), std::move(done), key}]() mutable {
    queue_work([this, request = std::move(request)]() mutable {
      if (!version_) {
        violate("gate", "{} is sent samples while it is paused", name_of(peer()));
      }
      requests_.push_back(std::move(request));
      step_ == Step::waiting_for_ranks ? meet_ranks() : begin_step("generate");
      end_work();
    });
  });
}

void Engine::begin_step(std::string_view cue) {
  if (step_ != Step::none || !version_ || std::ranges::all_of(requests_, [](const Request& request) {
        return request.body.more && request.company == 0;
      })) {
    return;
  }
  step_ = Step::computing;
  const Luck luck = world_.meet(Site::in, peer(), cue, kLongWork);
  after(luck.time, [this, luck, step = steps_] {
    if (step != steps_) {
      return;
    }
    if (luck.kind == Kind::fail) {
      return fail_requests();
    }
    step_ = Step::waiting_for_ranks;
    meet_ranks();
    if (step == steps_) {
      after(world_.setup.job.update.timeout * 9 / 10, [this, step] {
        if (step == steps_) {
          fail_requests();
        }
      });
    }
  });
}

// The last rank to arrive takes the step for all, so that a pause finds each with the same tokens.
void Engine::meet_ranks() {
  std::vector<Engine*> ranks{this};
  if (group_ != nullptr) {
    ranks = group_->members<Engine>();
  }
  if (!std::ranges::all_of(ranks, &Process::is_alive)) {
    return fail_requests();
  }
  if (std::ranges::any_of(ranks, [this](const Engine* rank) {
        return rank->step_ != Step::waiting_for_ranks ||
               (world_.shape.shadow != 0 && rank->version_ != version_);
      })) {
    return;
  }
  std::vector<std::uint64_t> keys;
  for (const Request& request : ranks.front()->requests_) {
    if (std::ranges::count(keys, request.key) == 0 &&
        std::ranges::all_of(ranks, [&](const Engine* rank) { return rank->can_decode(request.key); })) {
      keys.push_back(request.key);
    }
  }
  if (keys.empty()) {
    return;
  }
  for (Engine* rank : ranks) {
    rank->decode(keys);
  }
}

bool Engine::can_decode(std::uint64_t key) const {
  const auto request = std::ranges::find(requests_, key, &Request::key);
  return std::any_of(request, requests_.end(),
                     [](const Request& later) { return !later.body.more || later.company != 0; });
}

void Engine::decode(const std::vector<std::uint64_t>& keys) {
  require_awake();
  world_.judge.generating(peer().index, *version_, arena().weights());
  std::uint64_t company = 0;
  std::vector<Request*> batch;
  for (const std::uint64_t key : keys) {
    batch.push_back(&*std::ranges::find(requests_, key, &Request::key));
    for (const Sample& sample : batch.back()->body.samples) {
      company += mix(sample.id, 0);
    }
  }
  for (Request* request : batch) {
    request->company = request->company != 0 ? request->company : company;
    for (Sample& sample : request->body.samples | std::views::filter(is_decoding)) {
      sample_token(sample, *request);
    }
  }
  std::erase_if(requests_, [this](Request& request) {
    const bool is_done = std::ranges::none_of(request.body.samples, is_decoding);
    if (is_done) {
      answer_request(request, Samples{std::move(request.body.samples)});
    }
    return is_done;
  });
  stop_decoding();
  after({}, [this] { begin_step("decode"); });
}

void Engine::sample_token(Sample& sample, const Request& request) {
  const std::int32_t token = next_token(arena().weights(), sample);
  sample.response.push_back(token);
  sample.logprobs.push_back(-static_cast<float>(token % 1024 + 1) / 256);
  sample.versions.push_back(format_as(*version_));
  if (token == kStopToken || std::ssize(sample.response) == request.body.sampling.max_new_tokens) {
    sample.finish = token == kStopToken ? Finish::stop : Finish::length;
  }
  if (world_.setup.placement.engine_rank_on(peer().index) == 0) {
    world_.judge.samples().sampled(sample, {arena().weights(), request.company}, world_.troubles.are_none());
  }
}

void Engine::stop_decoding() {
  step_ = Step::none;
  ++steps_;
}

void Engine::abort_requests() {
  for (Request& request : std::exchange(requests_, {})) {
    for (Sample& sample : request.body.samples) {
      sample.finish = is_decoding(sample) ? Finish::aborted : sample.finish;
    }
    answer_request(request, Samples{std::move(request.body.samples)});
  }
}

void Engine::fail_requests() {
  stop_decoding();
  for (Request& request : std::exchange(requests_, {})) {
    answer_request(request, Error{ErrorCode::failed, "the engine failed"});
  }
}

// A rank that is frozen gives its answers when it thaws.
void Engine::answer_request(Request& request, Message body) {
  run([this, done = std::move(request.done), body = std::move(body)]() mutable {
    tell_worker([done = std::move(done), body = std::move(body)]() mutable { done(std::move(body)); });
  });
}

}  // namespace baton::simulation
