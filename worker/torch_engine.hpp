#pragma once

#include <memory>

#include "worker/arena.hpp"
#include "worker/engine.hpp"
#include "worker/memory_server.hpp"
#include "worker/scale_share.hpp"
#include "worker/weight_copy.hpp"

namespace baton::worker {

/// The embedded engine: a Python process whose parameters are views of an arena that the worker owns.
class TorchEngine final : public Engine {
 public:
  /// Throws if the settings cannot be honoured on this device.
  TorchEngine(process::Loop& loop, Peers& peers, MemoryServer& memory, Staging& staging, int worker,
              protocol::Start settings, Sources::Connect connect);

  ScaleShare& scales() { return scales_; }

  std::optional<process::Command> launch() override;
  void start(const std::optional<std::string>& rendezvous, OnOutcome done) override;
  void release(OnOutcome done) override;
  void perform(const Perform& step, OnOutcome done) override;
  void abandon(const std::string& reason) override;
  void drop_shadow() override { scales_.withdraw(); }
  std::optional<std::string> awaited() const override { return copy_.awaited(); }
  void serve(protocol::Message request, std::function<void(protocol::Message)> answer) override;

 private:
  void command(protocol::Message request, OnOutcome done);
  void run_on_memory(std::function<void(Outcome&)> work, OnOutcome done);
  void finalize(const std::optional<protocol::Fault>& sabotage);
  void check_digest(Outcome& outcome);
  void probe(int arena, OnOutcome done);
  void swap(const Perform& step, OnOutcome done);
  void map_weights(OnOutcome done);

  Peers& peers_;
  MemoryServer& memory_;
  int worker_;
  protocol::Start settings_;
  weights::Manifest manifest_;
  weights::Shard shard_;
  weights::Destinations destinations_;
  // After construction, only the background thread changes these three.
  std::unique_ptr<kernels::Kernels> kernels_;
  Arena arena_;
  Intake intake_;
  process::Background background_;
  ScaleShare scales_;
  Sources sources_;
  WeightCopy copy_;
};

}  // namespace baton::worker
