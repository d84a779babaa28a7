#include <fmt/core.h>

#include "worker/server/sglang_generation.hpp"
#include "worker/server/sglang_launch.hpp"
#include "worker/server/sglang_update.hpp"

namespace baton::worker::server {
namespace {

namespace json = boost::json;
using namespace protocol;

/// A part of a server's memory that sleeps and wakes as one.
struct Memory {
  enum class State : std::uint8_t { awake, asleep, unknown };

  json::array tags;
  State state = State::awake;
};

class Sglang final : public Dialect {
 public:
  Sglang(const Start& settings, const Loading& loading)
      : settings_(settings),
        loading_(loading),
        key_(sglang::admin_key(settings.server.value())),
        updater_(settings, loading, traits_) {}

  std::string_view name() const override { return "SGLang"; }
  std::string key() const override { return key_; }
  /// Its health checks generate a token, which a paused server never does.
  std::string readiness_route() const override { return "GET /v1/models"; }

  process::Command command(std::uint16_t port) const override {
    return sglang::launch(settings_, loading_, port, key_);
  }

  Calls greet() override {
    Calls calls = sglang::examine(settings_, traits_) + pause();
    calls.back().then = [this, paused = calls.back().then](const Reply& reply) {
      paused(reply);
      // An earlier worker may have left it asleep.
      return settings_.server->url && traits_.may_wake_twice
                 ? Calls{{"POST /resume_memory_occupation", json::object()}}
                 : Calls{};
    };
    return calls;
  }

  Calls abort_all() override { return {{"POST /abort_request", json::object{{"abort_all", true}}}}; }
  Calls pause() override {
    return {{"POST /pause_generation", json::object{{"mode", "abort"}}, expect("status", "ok")}};
  }
  /// Its scheduler can be a step behind the last reply, and flushes only once it is idle.
  Calls flush() override {
    return {{fmt::format("POST /flush_cache?timeout={:.3f}", settings_.timeout_s / 2)}};
  }
  Calls resume() override { return {{"POST /continue_generation", json::object(), expect("status", "ok")}}; }

  Calls sleep_kv_cache() override { return move(kv_cache_, asleep); }
  Calls sleep_weights(bool keep) override {
    if (keep && traits_.sleep_discards_weights) {
      throw std::runtime_error(
          "it would lose the weights that it must keep. Start it with enable_weights_cpu_backup");
    }
    return move(weights_, asleep);
  }
  Calls wake_weights() override { return move(weights_, awake); }
  Calls wake_kv_cache() override { return move(kv_cache_, awake); }

  Calls begin_update() override { return updater_.begin(); }
  void stage(const weights::Window& window) override { updater_.stage(window); }
  Calls load(const weights::Window& window) override { return updater_.load(window); }
  Calls end_update(Version version) override { return updater_.end(version); }
  Calls audit() override { return updater_.audit(); }

  Call generate(const Ask& ask, std::function<void(Completion)> on_done) override {
    return sglang::generate(ask, updater_.label(), std::move(on_done));
  }
  Calls logprobs(const Logprobs& request, std::function<void(std::vector<float>)> on_done) override {
    return {sglang::score(request, std::move(on_done))};
  }

 private:
  using enum Memory::State;

  /// Older releases die of a second wake, and of a release while they are not idle, which a flush rules out.
  Calls move(Memory& memory, Memory::State to) {
    if (memory.state == to) {
      return {};
    }
    if (memory.state == unknown && !traits_.may_wake_twice) {
      throw std::runtime_error(
          "an earlier sleep or wake failed and cannot be repeated, so it needs a restart");
    }
    memory.state = unknown;
    const Call call{to == asleep ? "POST /release_memory_occupation" : "POST /resume_memory_occupation",
                    json::object{{"tags", memory.tags}}, [&memory, to](const Reply&) {
                      memory.state = to;
                      return Calls{};
                    }};
    return (to == asleep ? flush() : Calls{}) + Calls{call};
  }

  const Start& settings_;
  const Loading& loading_;
  std::string key_;
  sglang::Traits traits_;
  sglang::Updater updater_;
  Memory weights_{json::array{"weights"}};
  Memory kv_cache_{json::array{"kv_cache", "cuda_graph"}};
};

}  // namespace

std::unique_ptr<Dialect> speak_sglang(const Start& settings, const Loading& loading) {
  return std::make_unique<Sglang>(settings, loading);
}

}  // namespace baton::worker::server
