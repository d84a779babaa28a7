#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/algorithm/hex.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>
#include <cstdlib>

#include "protocol/servers.hpp"
#include "weights/parallel.hpp"
#include "worker/server/dialect.hpp"

namespace baton::worker::server {
namespace {

namespace json = boost::json;
using namespace protocol;

constexpr std::array kOldestRelease{0, 32, 0};
/// What vLLM reports in place of NaN and of minus infinity.
constexpr double kFloor = -9999;
constexpr int kMostCandidates = 128;

constexpr auto kRoutes = std::to_array<std::string_view>(
    {"/pause", "/resume", "/abort_requests", "/reset_prefix_cache", "/sleep", "/wake_up",
     "/release_kv_cache_memory", "/init_weight_transfer_engine", "/start_weight_update", "/update_weights",
     "/finish_weight_update", "/collective_rpc", "/inference/v1/generate", "/v1/completions"});

float logprob_in(const json::value& value) {
  const auto logprob = value.to_number<double>();
  return logprob > kFloor ? static_cast<float>(logprob) : -std::numeric_limits<float>::infinity();
}

Calls check_release(const Reply& reply) {
  const std::string version(member(reply.json(), "version").as_string());
  if (parse_release(version) < kOldestRelease) {
    throw std::runtime_error(fmt::format("version {} is not supported. Install {} or later", excerpt(version),
                                         fmt::join(kOldestRelease, ".")));
  }
  return {};
}

/// A GET has no effect on these routes, and tells one that exists from one that does not.
Call check_route(std::string_view route) {
  return {.route = fmt::format("GET {}", route),
          .then = [route](const Reply& reply) -> Calls {
            if (reply.status != kWrongMethod) {
              throw std::runtime_error(fmt::format(
                  "it has no route {} (status {}). It needs VLLM_SERVER_DEV_MODE=1 and --tokens-only", route,
                  reply.status));
            }
            return {};
          },
          .sees_failures = true};
}

/// Each rank's plug-in answers with a list of complaints.
Call ask_plugin(std::string_view method, json::array arguments, std::size_t ranks) {
  return {
      "POST /collective_rpc", json::object{{"method", method}, {"args", std::move(arguments)}},
      [ranks](const Reply& reply) -> Calls {
        const auto results =
            json::value_to<std::vector<std::vector<std::string>>>(member(reply.json(), "results"));
        if (results.size() != ranks) {
          throw std::runtime_error(
              fmt::format("it has {} ranks, and engine.parallel has {}", results.size(), ranks));
        }
        for (std::size_t rank = 0; rank < ranks; ++rank) {
          if (!results[rank].empty()) {
            throw std::runtime_error(fmt::format("its rank {} reports: {}", rank,
                                                 excerpt(fmt::to_string(fmt::join(results[rank], "; ")))));
          }
        }
        return {};
      }};
}

Completion read_completion(const json::value& reply, const std::string& label) {
  const json::value& choice = member(reply, "choices").as_array().at(0);
  const json::string& reason = member(choice, "finish_reason").as_string();
  Completion completion{.tokens = json::value_to<std::vector<std::int32_t>>(member(choice, "token_ids")),
                        .finish = reason == "stop"     ? Finish::stop
                                  : reason == "length" ? Finish::length
                                                       : Finish::aborted};
  if (completion.tokens.empty()) {
    return completion;
  }
  for (const json::value& entry : member(member(choice, "logprobs"), "content").as_array()) {
    completion.logprobs.push_back(logprob_in(member(entry, "logprob")));
  }
  // Another client's update, or a server that came back by itself, would change the label.
  for (const json::value& span : member(choice, "weight_versions").as_array()) {
    if (member(span, "version").as_string() != label) {
      throw std::runtime_error(fmt::format("its tokens are of the weights '{}', and Baton installed '{}'",
                                           excerpt(member(span, "version").as_string()), label));
    }
  }
  return completion;
}

std::vector<float> read_candidates(const json::value& reply, const Logprobs& request) {
  std::vector<float> values;
  for (const json::value& choice : member(reply, "choices").as_array()) {
    const json::value& row = member(member(choice, "logprobs"), "top_logprobs").as_array().at(0);
    for (const std::int32_t candidate : request.candidates) {
      values.push_back(logprob_in(member(row, fmt::format("token_id:{}", candidate))));
    }
  }
  return values;
}

class Vllm final : public Dialect {
 public:
  Vllm(const Start& settings, const Loading& loading)
      : settings_(settings), server_(settings.server.value()), loading_(loading) {}

  std::string_view name() const override { return "vLLM"; }
  std::string readiness_route() const override { return "GET /health"; }
  // After one rank's error it leaves the others' replies unread, and takes them for those to its next call.
  bool outlives_its_errors() const override { return ranks() == 1; }

  process::Command command(std::uint16_t port) const override {
    const json::object overrides{{"quantization_config", json::parse(settings_.quantization_config.text)}};
    process::Command command{
        .arguments = {"-P", "-m", "vllm.entrypoints.launchers.api_server.entry",
                      "--model=" + settings_.model_folder, "--host=127.0.0.1", fmt::format("--port={}", port),
                      "--tokens-only", "--disable-uvicorn-access-log", "--load-format=dummy",
                      "--dtype=" + settings_.dtype, "--hf-overrides=" + json::serialize(overrides),
                      "--generation-config=vllm", "--logprobs-mode=processed_logprobs",
                      fmt::format("--max-logprobs={}", kMostCandidates),
                      fmt::format("--max-model-len={}", server_.context),
                      fmt::format("--max-num-seqs={}", settings_.max_batch),
                      fmt::format("--kv-cache-memory-bytes={}", server_.kv_bytes),
                      // With the cache's size given, this only says how much of the device must be free.
                      "--gpu-memory-utilization=0.01", fmt::format("--tensor-parallel-size={}", ranks()),
                      "--worker-extension-cls=baton_vllm.Extension",
                      R"(--weight-transfer-config={"backend": "baton"})"},
        .environment = {{"VLLM_SERVER_DEV_MODE", "1"},
                        {"VLLM_NO_USAGE_STATS", "1"},
                        {"DO_NOT_TRACK", "1"},
                        {"VLLM_HOST_IP", "127.0.0.1"}}};
    if (ranks() > 1) {
      command.arguments.emplace_back("--distributed-executor-backend=mp");
    }
    if (weights::Parallel::parse(server_.parallel.text).ep > 1) {
      command.arguments.emplace_back("--enable-expert-parallel");
    }
    if (on_gpus() && server_.sleeps) {
      command.arguments.emplace_back("--enable-sleep-mode");
    }
    if (!on_gpus() && std::getenv("VLLM_CPU_OMP_THREADS_BIND") == nullptr) {
      // Each server would pin its threads to the same cores.
      command.environment["VLLM_CPU_OMP_THREADS_BIND"] = "nobind";
    }
    return command;
  }

  Calls greet() override {
    Calls calls{{.route = "GET /version", .then = check_release}};
    std::ranges::transform(kRoutes, std::back_inserter(calls), check_route);
    return calls + pause() +
           Calls{ask_plugin("baton_check_settings", {settings_.dtype, on_gpus() && server_.sleeps}, ranks()),
                 {"POST /init_weight_transfer_engine", json::object{{"init_info", describe_buffer()}},
                  acknowledged}};
  }

  Calls abort_all() override {
    return {{"POST /abort_requests", json::object(), expect("status", "aborted")}};
  }
  Calls pause() override {
    return {{"POST /pause?mode=abort&clear_cache=false", {}, expect("status", "paused")}};
  }
  Calls flush() override {
    return {{"POST /reset_prefix_cache?reset_external=true", {}, expect("success", true)}};
  }
  Calls resume() override { return {{"POST /resume", {}, expect("status", "resumed")}}; }

  Calls sleep_kv_cache() override {
    // On a CPU, this route fails where the others do nothing.
    if (kv_cache_asleep_ || !on_gpus()) {
      return {};
    }
    return {{"POST /release_kv_cache_memory", {}, noting("kv_cache_released", [this] {
               kv_cache_asleep_ = true;
             })}};
  }

  Calls sleep_weights(bool keep) override {
    if (weights_asleep_) {
      return {};
    }
    return {close_update(),
            {fmt::format("POST /sleep?level={}", keep ? 1 : 2), {}, noting("sleeping", [this] {
               weights_asleep_ = kv_cache_asleep_ = true;
             })}};
  }

  Calls wake_weights() override {
    if (!weights_asleep_) {
      return {};
    }
    // A server that called itself awake here would be running.
    return {{"POST /wake_up?tags=weights", {}, noting("sleeping", [this] { weights_asleep_ = false; })}};
  }

  Calls wake_kv_cache() override {
    if (!kv_cache_asleep_ || weights_asleep_) {
      return {};
    }
    return Calls{{"POST /wake_up?tags=kv_cache", {}, noting("awake", [this] { kv_cache_asleep_ = false; })}} +
           pause();
  }

  Calls begin_update() override {
    return {close_update(), {"POST /start_weight_update", json::object(), acknowledged}};
  }

  Calls load(const weights::Window& window) override {
    json::array tensors;
    for (const weights::WindowTensor& tensor : window) {
      tensors.push_back({{"name", tensor.name},
                         {"dtype", name_of(tensor.dtype)},
                         {"shape", json::value_from(tensor.shape)},
                         {"offset", tensor.offset}});
    }
    return {{"POST /update_weights",
             json::object{{"update_info", json::object{{"tensors", std::move(tensors)}}}}, acknowledged}};
  }

  Calls end_update(Version version) override {
    label_ = fmt::format("baton-{}", version);
    return {{"POST /finish_weight_update", json::object{{"weight_version", label_}}, acknowledged}};
  }

  Calls audit() override { return {ask_plugin("baton_audit", {}, ranks())}; }

  Call generate(const Ask& ask, std::function<void(Completion)> on_done) override {
    if (ask.sampling.top_p < 1) {
      throw std::invalid_argument("vLLM cannot report log-probabilities from before top-p. Use top_p 1");
    }
    if (ask.sampling.temperature < kVllmLeastTemperature) {
      throw std::invalid_argument(fmt::format("vLLM has no temperature below {}", kVllmLeastTemperature));
    }
    return {"POST /inference/v1/generate",
            json::object{{"token_ids", json::value_from(ask.tokens)},
                         {"sampling_params",
                          json::object{{"max_tokens", ask.sampling.max_new_tokens},
                                       {"temperature", ask.sampling.temperature},
                                       {"seed", ask.signed_seed()},
                                       {"logprobs", 0},
                                       {"ignore_eos", true},
                                       {"stop_token_ids", json::value_from(ask.sampling.stop_tokens)}}}},
            [label = label_, on_done = std::move(on_done)](const Reply& reply) -> Calls {
              on_done(read_completion(reply.json(), label));
              return {};
            }};
  }

  // Only one of vLLM's model runners scores chosen tokens within a prompt, so each position is a prompt.
  Calls logprobs(const Logprobs& request, std::function<void(std::vector<float>)> on_done) override {
    json::array prompts;
    for (auto end = request.tokens.begin(); end != request.tokens.end();) {
      prompts.push_back(json::array(request.tokens.begin(), ++end));
    }
    return {{"POST /v1/completions",
             json::object{
                 {"prompt", std::move(prompts)},
                 {"max_tokens", 1},
                 {"temperature", 1},
                 {"logprobs", request.candidates.size()},
                 {"logprob_token_ids", json::array(request.candidates.begin(), request.candidates.end())},
                 {"return_tokens_as_token_ids", true}},
             [request, on_done = std::move(on_done)](const Reply& reply) -> Calls {
               on_done(read_candidates(reply.json(), request));
               return {};
             }}};
  }

 private:
  static Calls acknowledged(const Reply& reply) {
    member(reply.json(), "message");
    return {};
  }

  static std::function<Calls(const Reply&)> noting(const char* status, std::function<void()> note) {
    return [check = expect("status", status), note = std::move(note)](const Reply& reply) -> Calls {
      check(reply);
      note();
      return {};
    };
  }

  /// Beside an update that was left open, vLLM can neither sleep nor start another.
  Call close_update() const { return ask_plugin("baton_close_update", {}, ranks()); }

  json::object describe_buffer() const {
    json::array names;
    for (const weights::Window& window : loading_.windows) {
      for (const weights::WindowTensor& tensor : window) {
        names.emplace_back(tensor.name);
      }
    }
    json::object info{{"names", std::move(names)}, {"size", loading_.buffer.size()}};
    if (loading_.ticket) {
      info["cuda_handle"] = boost::algorithm::hex(loading_.ticket->handle);
      info["gpu_uuid"] = loading_.ticket->gpu_uuid;
    } else {
      info["memory_socket"] = loading_.memory_socket;
    }
    return info;
  }

  bool on_gpus() const { return loading_.ticket.has_value(); }
  std::size_t ranks() const { return server_.devices.size(); }

  const Start& settings_;
  const Server& server_;
  const Loading& loading_;
  bool weights_asleep_ = false;
  /// An attached server may be asleep, and then refuses to release it. Its first /sleep covers both tags.
  bool kv_cache_asleep_ = server_.sleeps;
  std::string label_;
};

}  // namespace

std::unique_ptr<Dialect> speak_vllm(const Start& settings, const Loading& loading) {
  return std::make_unique<Vllm>(settings, loading);
}

}  // namespace baton::worker::server
