#include "worker/sources.hpp"

#include <fmt/core.h>

namespace baton::worker {
namespace {

using namespace protocol;

weights::Offer to_offer(std::vector<OfferedTensor> tensors) {
  weights::Offer offer;
  offer.reserve(tensors.size());
  for (auto& [name, dtype, shape, same_as, part, place] : tensors) {
    offer.push_back({std::move(name), std::move(dtype), std::move(shape), same_as,
                     part ? std::optional(weights::Part{part->offsets, part->shape}) : std::nullopt});
  }
  return offer;
}

std::size_t read_ahead_for(const Start& settings) {
  // Enough to keep a chain of relays busy, in few enough requests.
  constexpr std::uint64_t kBytes = std::uint64_t{64} << 20U;
  constexpr std::uint64_t kMostBuckets = 64;
  return settings.streaming ? std::min(kBytes / (settings.bucket_bytes + 1) + 1, kMostBuckets) : 0;
}

}  // namespace

Sources::Sources(int worker, const Start& settings, const weights::Destinations& destinations,
                 std::string memory_socket, Connect connect)
    : worker_(worker),
      own_trainer_(settings.trainer),
      trainers_(settings.other_sources.value_or(std::vector<int>{})),
      first_sibling_(worker - (settings.engine_rank ? settings.engine_rank->rank : 0)),
      memory_socket_(std::move(memory_socket)),
      read_ahead_(read_ahead_for(settings)),
      connect_(std::move(connect)),
      offers_(1),
      revisions_(trainers_.size() + 1) {
  trainers_.insert(trainers_.begin(), settings.source.value_or(worker));
  // A device that cannot reach its first trainer says so at start-up.
  connections_.emplace(trainers_.front(), connect_(trainers_.front()));
  for (const weights::SiblingNeed& need : destinations.sibling_needs) {
    siblings_.insert(worker_with_rank(need.rank));
  }
}

void Sources::consult(Version version, const std::optional<Itinerary>& itinerary, OnDone done) {
  std::set<int> workers = siblings_;
  workers.insert(trainers_.begin(), trainers_.begin() + std::ssize(offers_));
  consultation_ = std::make_shared<Consultation>(Consultation{std::move(done), workers});
  const std::weak_ptr consultation = consultation_;
  for (const int worker : workers) {
    try {
      ask(worker, version, itinerary, consultation);
    } catch (const std::exception& error) {
      answered(worker, fmt::format("worker {} cannot be reached: {}", worker, error.what()));
    }
    if (consultation.expired()) {
      return;
    }
  }
}

void Sources::ask(int worker, Version version, const std::optional<Itinerary>& itinerary,
                  const std::weak_ptr<Consultation>& consultation) {
  if (!connections_.contains(worker)) {
    connections_.emplace(worker, connect_(worker));
  }
  const std::size_t index = std::ranges::find(trainers_, worker) - trainers_.begin();
  const auto on_offer = [this, worker, index, consultation](Message reply) {
    if (!consultation.expired()) {
      answered(worker, take_offer(index, std::move(reply)));
    }
  };
  at(worker).open(itinerary, [this, worker, index, version, consultation, on_offer](const Message& reply) {
    if (consultation.expired()) {
      return;
    }
    if (!std::holds_alternative<Ok>(reply)) {
      answered(worker, fmt::format("worker {} cannot be reached: {}", worker, failure_in(reply)));
    } else if (index < offers_.size()) {
      at(worker).call(OfferWeights{version, memory_socket_, revisions_[index]}, on_offer);
    } else {
      answered(worker, std::nullopt);
    }
  });
}

std::optional<std::string> Sources::take_offer(std::size_t index, Message reply) {
  auto* offer = std::get_if<Offer>(&reply);
  const std::string trainer = trainer_of(trainers_[index]);
  if (offer == nullptr) {
    return fmt::format("{} offered no weights: {}", trainer, failure_in(reply));
  }
  if (offer->tensors) {
    if (trainers_[index] == worker_) {
      loan_ = Loan::of(*offer->tensors);
    }
    offers_[index] = to_offer(std::move(*offer->tensors));
    revisions_[index] = offer->revision;
    changed_ = true;
  } else if (offer->revision != revisions_[index]) {
    return fmt::format("{} did not list the tensors of its revision {}", trainer, offer->revision);
  }
  if (index == 0) {
    probe_values_ = offer->probe.value_or(Array<float>{});
  }
  return std::nullopt;
}

void Sources::answered(int worker, std::optional<std::string> failure) {
  consultation_->awaited.erase(worker);
  if (failure || consultation_->awaited.empty()) {
    const OnDone done = std::move(std::exchange(consultation_, nullptr)->done);
    done(std::move(failure));
  }
}

bool Sources::widen() {
  const auto is_part = [](const weights::Source& source) { return source.part.has_value(); };
  if (offers_.size() == trainers_.size() || std::ranges::none_of(offers_.front(), is_part)) {
    return false;
  }
  offers_.resize(trainers_.size());
  return true;
}

void Sources::reset() {
  consultation_.reset();
  for (const auto& [worker, connection] : connections_) {
    connection->reset();
  }
}

std::optional<Streamed> Sources::streamed() const {
  std::optional<Streamed> sum;
  for (const auto& [worker, connection] : connections_) {
    if (const auto part = connection->streamed()) {
      const Streamed before = sum.value_or(Streamed{});
      sum = {before.bytes + part->bytes, before.full_bytes + part->full_bytes};
    }
  }
  return sum;
}

std::string Sources::trainer_of(int worker) const {
  return worker == worker_ ? name_of(Peer{PeerRole::trainer, own_trainer_.value()})
                           : fmt::format("the trainer of worker {}", worker);
}

std::vector<int> Sources::awaited() const {
  return consultation_ ? std::vector(consultation_->awaited.begin(), consultation_->awaited.end())
                       : std::vector<int>{};
}

}  // namespace baton::worker
