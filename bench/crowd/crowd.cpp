#include "bench/crowd/crowd.hpp"

#include <fmt/core.h>

#include "protocol/link.hpp"

namespace baton::bench {
namespace {

using namespace protocol;

constexpr int kDevicesPerHost = 8;
constexpr int kBeatsPerLease = 16;

Address address_of(int device) {
  const std::string host = fmt::format("node{}", device / kDevicesPerHost);
  return {device, host, fmt::format("tcp://{}:{}", host, 40'000 + device), "/tmp/baton-unused"};
}

void require_success(const Message& message) {
  if (const auto* error = std::get_if<Error>(&message)) {
    throw std::runtime_error("the coordinator answered: " + error->message);
  }
}

Samples one_token_each(std::vector<Sample> samples, Version version) {
  for (Sample& sample : samples) {
    sample.response.push_back(sample.prompt.front());
    sample.logprobs.push_back(-1);
    sample.versions.push_back(format_as(version));
    sample.finish = Finish::length;
  }
  return {std::move(samples)};
}

std::string header_of(const Envelope& envelope) { return encode(new_incarnation(), envelope).front(); }

}  // namespace

Crowd::Crowd(Invitation invitation) : invitation_(std::move(invitation)) {
  for (const int index : invitation_.open) {
    Device& device = devices_.emplace_back(index);
    device.keeper.emplace(loop_.io(), invitation_.endpoint(), [this, &device](const Envelope& envelope) {
      require_success(envelope.body);
      if (std::holds_alternative<StartWorker>(envelope.body)) {
        start_worker(device);
      }
    });
    device.keeper->send(request(Hello{PeerRole::keeper, index, address_of(index)}));
  }
  beat();
  await_trainers_reply();
}

Envelope Crowd::request(Message body) {
  last_request_ = next(last_request_);
  return Envelope::request(last_request_, std::move(body));
}

void Crowd::beat() {
  for (Device& device : devices_) {
    device.keeper->send(request(Heartbeat{}));
  }
  loop_.set_alarm(Clock::now() + from_seconds(invitation_.lease_s) / kBeatsPerLease, [this] { beat(); });
}

void Crowd::start_worker(Device& device) {
  device.worker.emplace(loop_.io(), invitation_.endpoint(),
                        [this, &device](Envelope envelope) { serve(device, std::move(envelope)); });
  device.worker->send(request(Hello{PeerRole::worker, device.index, address_of(device.index)}));
}

void Crowd::serve(Device& device, Envelope envelope) {
  require_success(envelope.body);
  ++messages_;
  if (is_recorded(device)) {
    recording_->push_back({header_of(envelope)});
  }
  if (const auto* start = std::get_if<Start>(&envelope.body)) {
    device.lifecycle.emplace(
        worker::LifecycleSettings{device.index,
                                  {.digest = start->digest, .probe = start->probe.has_value()},
                                  start->asleep,
                                  from_seconds(start->timeout_s)});
    report(device, Envelope::reply(envelope.id.value(), Ok{}));
    if (start->trainer) {
      start_trainer();
    }
  } else if (envelope.id) {
    handle(device, worker::Request{*envelope.id, std::move(envelope.body)});
  }
}

void Crowd::handle(Device& device, worker::Event event) {
  for (worker::Effect& effect : device.lifecycle.value().handle(Clock::now(), std::move(event))) {
    if (const auto* step = std::get_if<worker::Perform>(&effect)) {
      device.version = step->version;
      handle(device,
             worker::StepEnded{step->step, {.digest = format_as(step->version), .traffic = Traffic{}}});
    } else if (auto* admit = std::get_if<worker::Admit>(&effect)) {
      auto& [id, body] = admit->request;
      report(device, Envelope::reply(
                         id, one_token_each(std::move(std::get<Generate>(body).samples), device.version)));
    } else {
      report(device, std::get<worker::Report>(effect).envelope);
    }
  }
}

void Crowd::report(Device& device, const Envelope& envelope) {
  ++messages_;
  if (is_recorded(device)) {
    recording_->back().answers.push_back(header_of(envelope));
  }
  device.worker->send(envelope);
}

bool Crowd::is_recorded(const Device& device) const {
  return recording_ && device.index == std::ssize(devices_) / 2;
}

void Crowd::start_trainer() {
  trainer_.emplace(loop_.io(), invitation_.endpoint(),
                   [this](Envelope envelope) { trainers_reply_ = std::move(envelope.body); });
  trainer_->send(request(Hello{PeerRole::trainer, 0}));
}

void Crowd::await_trainers_reply() {
  loop_.run_until([this] { return trainers_reply_.has_value(); });
  require_success(*std::exchange(trainers_reply_, std::nullopt));
}

void Crowd::publish() {
  trainer_->send(request(Publish{std::exchange(version_, next(version_))}));
  await_trainers_reply();
}

void Crowd::await_batch() {
  trainer_->send(request(NextBatch{}));
  await_trainers_reply();
}

std::vector<Wave> Crowd::publish_and_record() {
  recording_.emplace();
  publish();
  return *std::exchange(recording_, std::nullopt);
}

}  // namespace baton::bench
