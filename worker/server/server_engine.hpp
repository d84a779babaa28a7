#pragma once

#include "worker/server/input_checks.hpp"
#include "worker/server/session.hpp"
#include "worker/server/window_buffer.hpp"
#include "worker/weight_copy.hpp"

namespace baton::worker::server {

/// vLLM or SGLang: a program that owns its weights. The worker assembles whole tensors for it, a window at a
/// time, and has it run its own restore and finalize.
class ServerEngine final : public Engine {
 public:
  /// Throws if the settings cannot be honoured on this device.
  ServerEngine(process::Loop& loop, MemoryServer& memory, Staging& staging, int worker,
               protocol::Start settings, Sources::Connect connect);

  std::optional<process::Command> launch() override;
  void start(const std::optional<std::string>& rendezvous, OnOutcome done) override;
  void release(OnOutcome done) override;
  void perform(const Perform& step, OnOutcome done) override;
  void abandon(const std::string& reason) override;
  std::optional<std::string> awaited() const override;
  std::string describe(const process::Exit& exit) const override;
  void serve(protocol::Message request, std::function<void(protocol::Message)> answer) override;

 private:
  using Failure = Session::Failure;

  /// Calls `next` after a success, and `done` after a failure. Both are dropped if the step is abandoned.
  Session::OnDone unless_failed(OnOutcome done, std::function<void()> next);
  void control(std::function<Calls(Dialect&)> make_calls, const OnOutcome& done);
  void move_memory(std::function<Calls(Dialect&)> make_calls, const OnOutcome& done);
  void copy(const Perform& step, const OnOutcome& done);
  void deliver(std::size_t window, const WeightCopy::OnDone& done);
  void check_coverage(const OnOutcome& done);
  void probe(const OnOutcome& done);

  process::Loop& loop_;
  protocol::Start settings_;
  protocol::Server server_;
  InputChecks checks_;
  std::optional<weights::QuantizationConfig> quantization_;
  weights::Manifest manifest_;
  weights::Shard shard_;
  weights::Destinations destinations_;
  // After construction, only the background thread changes these two.
  WindowBuffer buffer_;
  Intake intake_;
  process::Background background_;
  Sources sources_;
  WeightCopy copy_;
  std::optional<ReservedPort> port_;
  std::unique_ptr<Session> session_;
  /// Where this life's output begins.
  std::uintmax_t log_start_ = 0;
  /// Whether the weights have passed coverage and digest, and nothing has failed or changed them since.
  bool verified_ = false;
  /// Replaced to drop the continuations of the step in progress.
  std::shared_ptr<const Action> step_;
};

}  // namespace baton::worker::server
