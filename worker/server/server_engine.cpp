#include "worker/server/server_engine.hpp"

#include <fmt/core.h>

#include "process/limits.hpp"
#include "weights/probe.hpp"
#include "weights/working_memory.hpp"
#include "worker/server/launch.hpp"

namespace baton::worker::server {
namespace {

using namespace protocol;

Calls no_calls(Dialect& /*dialect*/) { return {}; }

}  // namespace

ServerEngine::ServerEngine(process::Loop& loop, MemoryServer& memory, Staging& staging, int worker,
                           Start settings, Sources::Connect connect)
    : loop_(loop),
      settings_(std::move(settings)),
      server_(settings_.server.value()),
      checks_(vocabulary_of(settings_.model_folder), server_.context),
      quantization_(weights::parse_quantization_config(settings_.quantization_config.text)),
      manifest_(weights::Manifest::parse(settings_.manifest.text)),
      shard_(weights::Shard::in_windows(manifest_, weights::window_bytes(staging.bucket_bytes))),
      destinations_(shard_, staging.bucket_bytes),
      buffer_(shard_, destinations_, memory, settings_.device, settings_.threads),
      // The trainer copies at the same time, on the other half of the cores.
      intake_(shard_, destinations_, buffer_.region(), staging,
              IntakeKernels::make(settings_.device, settings_.threads), settings_.device, settings_.digest),
      background_(loop),
      sources_(worker, settings_, destinations_, memory.path(), std::move(connect)),
      copy_(background_, sources_, intake_,
            {.deliver = [this](std::size_t window, const auto& done) { deliver(window, done); }}) {
  // Each sample in flight has a connection, here and in the server.
  process::allow_open_files();
}

std::optional<process::Command> ServerEngine::launch() {
  const ServerAddress address =
      server_.url ? parse_loopback_url(*server_.url).value() : port_.emplace(loop_).address();
  const auto speak = server_.kind == "vllm" ? speak_vllm : speak_sglang;
  session_ =
      std::make_unique<Session>(loop_, address, speak(settings_, buffer_.loading()), settings_.max_batch);
  verified_ = false;
  if (server_.url) {
    return std::nullopt;
  }
  log_start_ = std::filesystem::exists(server_.log) ? std::filesystem::file_size(server_.log) : 0;
  return launch_command(settings_, session_->dialect(), address.port);
}

void ServerEngine::start(const std::optional<std::string>& /*rendezvous*/, OnOutcome done) {
  step_ = std::make_shared<Action>();
  const auto fall_asleep = [this, done] {
    move_memory([](Dialect& dialect) { return dialect.sleep_kv_cache(); },
                [this, done](const Outcome& so_far) {
                  so_far.failure
                      ? done(so_far)
                      : move_memory([](Dialect& dialect) { return dialect.sleep_weights(/*keep=*/false); },
                                    done);
                });
  };
  session_->await_readiness(/*patient=*/!server_.url, unless_failed(done, [this, done, fall_asleep] {
                              session_->control([this] { return session_->dialect().greet(); },
                                                unless_failed(done, fall_asleep));
                            }));
}

void ServerEngine::release(OnOutcome done) {
  step_.reset();
  copy_.abandon();
  // The background thread may still be staging a window for this session's dialect.
  background_.run([] {},
                  [this, done = std::move(done)](const Failure&) {
                    session_.reset();
                    done({});
                  });
}

void ServerEngine::abandon(const std::string& /*reason*/) {
  step_.reset();
  verified_ = false;
  copy_.abandon();
  session_->abandon();
}

std::optional<std::string> ServerEngine::awaited() const {
  const auto call = session_->awaited();
  return call ? call : copy_.awaited();
}

std::string ServerEngine::describe(const process::Exit& exit) const {
  const std::string error = last_error_in(server_.log, log_start_, exit.killed);
  const auto call = session_->awaited();
  return fmt::format("({}) {}{} [{}{}{}]", session_->dialect().name(), exit.how,
                     call ? " while the worker waited for " + *call : "", error,
                     error.empty() ? "see " : "; see ", server_.log);
}

void ServerEngine::serve(Message request, std::function<void(Message)> answer) {
  auto* generate = std::get_if<Generate>(&request);
  if (auto flaw =
          generate != nullptr ? checks_.flaw_in(*generate) : checks_.flaw_in(std::get<Logprobs>(request))) {
    answer(Error{ErrorCode::bad_input, std::move(*flaw)});
  } else if (generate != nullptr) {
    session_->generate(std::move(*generate), std::move(answer));
  } else {
    session_->logprobs(std::get<Logprobs>(request), std::move(answer));
  }
}

void ServerEngine::perform(const Perform& step, OnOutcome done) {
  step_ = std::make_shared<Action>(step.action);
  // Whatever fails, the server is left paused, and nothing wakes it before a whole new update.
  done = [this, done = std::move(done)](Outcome outcome) {
    if (outcome.failure) {
      abandon(*outcome.failure);
    }
    done(std::move(outcome));
  };
  const auto succeed = [done] { done({}); };
  switch (step.action) {
    case Action::pause:
    case Action::abort:
      return session_->pause(step.action == Action::abort, unless_failed(done, succeed));
    case Action::flush:
      return control([](Dialect& dialect) { return dialect.flush(); }, done);
    case Action::restore:
      verified_ = false;
      return control([](Dialect& dialect) { return dialect.begin_update(); }, done);
    case Action::copy:
      verified_ = false;
      return copy(step, done);
    case Action::finalize:
      if (step.sabotage && step.sabotage->action == FaultAction::drop) {
        return control(no_calls, done);
      }
      return control([version = step.version](Dialect& dialect) { return dialect.end_update(version); },
                     done);
    case Action::check_coverage:
      return check_coverage(done);
    case Action::check_digest:
      return session_->control([] { return Calls{}; }, unless_failed(done, [this, done] {
                                 verified_ = true;
                                 done(intake_.check_digest(buffer_.read_back()));
                               }));
    case Action::probe:
      return session_->run(unless_failed(done, [this, done] { probe(done); }));
    case Action::resume:
      return session_->run(unless_failed(done, [this, succeed, version = step.version] {
        session_->open(version);
        succeed();
      }));
    case Action::sleep_kv_cache:
      return move_memory([](Dialect& dialect) { return dialect.sleep_kv_cache(); }, done);
    case Action::discard_weights:
    case Action::park_weights:
      verified_ = verified_ && step.action == Action::park_weights;
      return move_memory([keep = step.action == Action::park_weights](
                             Dialect& dialect) { return dialect.sleep_weights(keep); },
                         done);
    case Action::wake_weights:
      return move_memory([](Dialect& dialect) { return dialect.wake_weights(); }, done);
    case Action::wake_kv_cache:
      // vLLM's last wake also sets it running, so for unverified weights it is put off until the probe.
      return move_memory([this](Dialect& dialect) { return verified_ ? dialect.wake_kv_cache() : Calls{}; },
                         done);
    case Action::sleep_weights:
    case Action::map_weights:
      return control(no_calls, done);
    case Action::swap:
      throw std::logic_error("a server has no shadow");
  }
}

Session::OnDone ServerEngine::unless_failed(OnOutcome done, std::function<void()> next) {
  return [step = std::weak_ptr(step_), done = std::move(done), next = std::move(next)](Failure failure) {
    if (!step.expired()) {
      failure ? done({std::move(failure)}) : next();
    }
  };
}

void ServerEngine::control(std::function<Calls(Dialect&)> make_calls, const OnOutcome& done) {
  session_->control([this, make_calls = std::move(make_calls)] { return make_calls(session_->dialect()); },
                    unless_failed(done, [done] { done({}); }));
}

void ServerEngine::move_memory(std::function<Calls(Dialect&)> make_calls, const OnOutcome& done) {
  control(server_.sleeps ? std::move(make_calls) : no_calls, done);
}

// A server cannot load without its begin and end calls, so those that the predicate skips are part of copy.
void ServerEngine::copy(const Perform& step, const OnOutcome& done) {
  const bool has_restored = weights::requires_restore_before_update(quantization_);
  const bool will_finalize = weights::requires_post_process_after_update(quantization_);
  const auto end = [=, this](const Outcome& copied) {
    copied.failure || will_finalize
        ? done(copied)
        : control([=](Dialect& dialect) { return dialect.end_update(step.version); }, done);
  };
  session_->control([=, this] { return has_restored ? Calls{} : session_->dialect().begin_update(); },
                    unless_failed(done, [=, this] { copy_.start(step, end); }));
}

void ServerEngine::deliver(std::size_t window, const WeightCopy::OnDone& done) {
  const auto whole = std::make_shared<weights::Window>();
  background_.run(
      [this, window, whole, &dialect = session_->dialect()] {
        *whole = buffer_.close(window, intake_.ledger(), settings_.digest);
        dialect.stage(*whole);
      },
      unless_failed([done](const Outcome& outcome) { done(outcome.failure); },
                    [this, whole, done] {
                      session_->control([this, whole] { return session_->dialect().load(*whole); }, done);
                    }));
}

void ServerEngine::check_coverage(const OnOutcome& done) {
  const auto ours = std::make_shared<Outcome>();
  const OnOutcome after_audit = [this, ours, done](const Outcome& theirs) {
    ours->failure = labelled("coverage", theirs.failure);
    verified_ = !settings_.digest;
    done(*ours);
  };
  background_.run([this, ours] { *ours = intake_.check_coverage(); }, unless_failed(done, [=, this] {
                    ours->failure ? done(*ours)
                                  : control([](Dialect& dialect) { return dialect.audit(); }, after_audit);
                  }));
}

void ServerEngine::probe(const OnOutcome& done) {
  const Logprobs& text = settings_.probe.value();
  const Session::OnDone conclude = unless_failed(done, [done] { done({}); });
  session_->logprobs(text, [this, &text, conclude](const Message& reply) {
    const auto* engine = std::get_if<LogprobValues>(&reply);
    conclude(labelled("probe", engine == nullptr ? protocol::failure_in(reply)
                                                 : weights::probe_fault(
                                                       sources_.probe_values(), engine->values,
                                                       text.candidates.size(), settings_.probe_tolerance)));
  });
}

}  // namespace baton::worker::server
