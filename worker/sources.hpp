#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "weights/destinations.hpp"
#include "weights/supply.hpp"
#include "worker/loan.hpp"
#include "worker/weight_source.hpp"

namespace baton::worker {

/// The workers that one engine rank takes its weights through, and what their trainers last offered.
/// It asks its first trainer alone until that one proves to hold only a shard.
class Sources {
 public:
  using Connect = std::function<std::unique_ptr<WeightSource>(int worker)>;
  /// Is told why some worker failed, or nothing.
  using OnDone = std::function<void(std::optional<std::string>)>;

  Sources(int worker, const protocol::Start& settings, const weights::Destinations& destinations,
          std::string memory_socket, Connect connect);

  /// Opens the way to each worker, and takes its trainer's offer for the version.
  void consult(protocol::Version version, const std::optional<protocol::Itinerary>& itinerary, OnDone done);
  /// False if all trainers are consulted already, or the first is a replica, whose gaps are its own fault.
  bool widen();
  /// Drops what is in flight.
  void reset();

  const std::vector<weights::Offer>& offers() const { return offers_; }
  /// Whether the offers have changed since this was last asked.
  bool take_change() { return std::exchange(changed_, false); }
  /// Null unless all the weights are its own trainer's, and can be read where they lie.
  std::shared_ptr<const Loan> loan() const { return offers_.size() == 1 ? loan_ : nullptr; }
  /// The first trainer's side of the probe.
  const std::vector<float>& probe_values() const { return probe_values_; }

  /// How many buckets a source is told of before their slots are free.
  std::size_t read_ahead() const { return read_ahead_; }
  /// In the copy that has just ended.
  std::optional<protocol::Streamed> streamed() const;

  int worker_with_offer(std::size_t offer) const { return trainers_[offer]; }
  int worker_with_rank(std::size_t rank) const { return first_sibling_ + static_cast<int>(rank); }
  WeightSource& at(int worker) { return *connections_.at(worker); }
  /// Such as "trainer 0".
  std::string trainer_of(int worker) const;
  std::string way_from(int worker) const { return connections_.at(worker)->way(); }
  /// Those who have yet to answer `consult`.
  std::vector<int> awaited() const;

 private:
  struct Consultation {
    OnDone done;
    std::set<int> awaited;
  };

  void ask(int worker, protocol::Version version, const std::optional<protocol::Itinerary>& itinerary,
           const std::weak_ptr<Consultation>& consultation);
  std::optional<std::string> take_offer(std::size_t index, protocol::Message reply);
  void answered(int worker, std::optional<std::string> failure);

  int worker_;
  std::optional<int> own_trainer_;
  std::vector<int> trainers_;
  int first_sibling_;
  std::set<int> siblings_;
  std::string memory_socket_;
  std::size_t read_ahead_;
  Connect connect_;
  std::map<int, std::unique_ptr<WeightSource>> connections_;
  /// Of the first so many trainers.
  std::vector<weights::Offer> offers_;
  std::vector<std::optional<std::uint64_t>> revisions_;
  bool changed_ = false;
  std::shared_ptr<const Loan> loan_;
  std::vector<float> probe_values_;
  std::shared_ptr<Consultation> consultation_;
};

}  // namespace baton::worker
