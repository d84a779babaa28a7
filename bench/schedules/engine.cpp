#include "bench/schedules/engine.hpp"

#include <set>

#include "bench/schedules/costs.hpp"

namespace baton::bench {

using namespace protocol;

void Engine::serve(RequestId id, Message request) {
  const auto reply_after = [&](double seconds, Message reply) {
    clock_.after(seconds, [this, id, reply = std::move(reply)] { reply_(id, reply); });
  };
  if (auto* generate = std::get_if<Generate>(&request)) {
    waiting_.push_back({id, std::move(generate->samples.at(0))});
    awaits_more_ = generate->more;
    begin_block();
  } else if (std::holds_alternative<PauseGeneration>(request)) {
    pause_ = id;
    begin_block();
  } else if (std::holds_alternative<UpdateWeights>(request)) {
    reply_after(kUpdateSeconds, Updated{});
  } else if (const auto* resume = std::get_if<ContinueGeneration>(&request)) {
    version_ = resume->version;
    reply_(id, Ok{});
  } else {
    reply_after(kSleepOrWakeSeconds, Ok{});
  }
}

void Engine::begin_block() {
  if (is_computing_) {
    return;
  }
  if (pause_) {
    return pause();
  }
  const double prefill = awaits_more_ ? 0 : admit();
  if (batch_.empty()) {
    return;
  }
  const auto batch = static_cast<double>(batch_.size());
  double context = 0;
  for (const auto& [request, sample] : batch_) {
    context += kTokensPerBlock * (kPromptBlocks + static_cast<double>(sample.response.size()) + 0.5);
  }
  if (batch > kMaxBatch || context * kKvBytesPerToken > kEngineKvBytes) {
    throw std::runtime_error("an engine has been given more than it can hold");
  }
  const double decode = kTokensPerBlock * decode_seconds(batch, context);
  work_.busy.begin(clock_.now(), prefill + decode);
  work_.decoding += decode;
  work_.batch_seconds += batch * decode;
  is_computing_ = true;
  clock_.after(prefill + decode, [this] { end_block(); });
}

double Engine::admit() {
  std::set<std::uint64_t> prompts;
  double fresh = 0;
  double again = 0;
  for (Sequence& sequence : std::exchange(waiting_, {})) {
    const Sample& sample = sequence.sample;
    const int prompt = prompts.insert(sample.row).second ? kPromptBlocks : 0;
    (sample.response.empty() ? fresh : again) += prompt + static_cast<double>(sample.response.size());
    batch_.push_back(std::move(sequence));
  }
  work_.prefilling_again.begin(clock_.now(), prefill_seconds(kTokensPerBlock * again));
  return prefill_seconds(kTokensPerBlock * (fresh + again));
}

void Engine::end_block() {
  for (Sequence& sequence : batch_) {
    Sample& sample = sequence.sample;
    sample.response.push_back(0);
    sample.logprobs.push_back(0);
    sample.versions.push_back(format_as(version_));
  }
  std::erase_if(batch_, [this](Sequence& sequence) {
    const bool has_ended = std::ssize(sequence.sample.response) == blocks_of_answer(sequence.sample.seed);
    if (has_ended) {
      answer(sequence, Finish::stop);
    }
    return has_ended;
  });
  is_computing_ = false;
  begin_block();
}

void Engine::answer(Sequence& sequence, Finish finish) {
  sequence.sample.finish = finish;
  Samples answered;
  answered.samples.push_back(std::move(sequence.sample));
  reply_(sequence.request, std::move(answered));
}

// The KV cache goes with the samples.
void Engine::pause() {
  for (std::vector<Sequence>* sequences : {&batch_, &waiting_}) {
    for (Sequence& sequence : std::exchange(*sequences, {})) {
      answer(sequence, Finish::aborted);
    }
  }
  reply_(*std::exchange(pause_, std::nullopt), Ok{});
}

}  // namespace baton::bench
