#pragma once

#include <memory>

#include "process/background.hpp"
#include "worker/engine.hpp"
#include "worker/intake.hpp"
#include "worker/weight_source.hpp"

namespace baton::worker {

/// The copy phase. It pulls buckets from the trainer, and asks for a slot to be filled again only once
/// it has read it, so a slow reader is never overtaken.
class WeightCopy {
 public:
  WeightCopy(process::Background& background, std::unique_ptr<WeightSource> source, Intake& intake,
             std::string memory_socket);

  void start(const Perform& step, Engine::OnOutcome done);
  void abandon();

  /// The trainer's side of the probe, for the version copied last.
  const std::vector<float>& probe_values() const { return probe_values_; }

 private:
  struct Attempt {
    Perform step;
    Engine::OnOutcome done;
  };

  /// Wraps a continuation so that it is dropped if the attempt has ended by then.
  template <class Continuation>
  auto while_current(Continuation continuation);

  void on_offer(protocol::Message reply);
  void request(std::size_t bucket);
  void on_filled(std::size_t bucket, protocol::Message reply);
  void on_absorbed(std::size_t bucket, process::Background::Failure failure);
  void finish(Outcome outcome);

  process::Background& background_;
  std::unique_ptr<WeightSource> source_;
  Intake& intake_;
  std::string memory_socket_;
  std::optional<std::uint64_t> revision_;
  std::shared_ptr<const weights::Plan> plan_;
  std::vector<float> probe_values_;
  std::shared_ptr<Attempt> attempt_;
  std::size_t absorbed_ = 0;
};

}  // namespace baton::worker
