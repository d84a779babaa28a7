#include "worker/server/sglang_launch.hpp"

#include <fmt/core.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cstdlib>
#include <random>

#include "weights/parallel.hpp"
#include "weights/post_process.hpp"

namespace baton::worker::server::sglang {
namespace {

namespace json = boost::json;

constexpr const char* kKeyVariable = "SGLANG_ADMIN_API_KEY";

std::string random_text() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

/// A config without a method quantizes nothing in Baton, where SGLang would guess one.
json::value quantization_of(const protocol::Start& settings) {
  const auto config = weights::parse_quantization_config(settings.quantization_config.text);
  return config && !config->quant_method.empty() ? json::parse(settings.quantization_config.text) : nullptr;
}

}  // namespace

std::string admin_key(const protocol::Server& server) {
  if (!server.url) {
    return random_text();
  }
  const char* given = std::getenv(kKeyVariable);
  return given != nullptr ? given : "";
}

process::Command launch(const protocol::Start& settings, const Loading& loading, std::uint16_t port,
                        const std::string& admin_key) {
  const protocol::Server& server = settings.server.value();
  const auto parallel = weights::Parallel::parse(server.parallel.text);
  const json::object overrides{{"quantization_config", quantization_of(settings)}};
  process::Command command{
      .arguments = {"-P", "-m", "sglang.launch_server", "--model-path=" + settings.model_folder,
                    "--host=127.0.0.1", fmt::format("--port={}", port), "--load-format=dummy",
                    "--dtype=" + settings.dtype, "--json-model-override-args=" + json::serialize(overrides),
                    fmt::format("--tp-size={}", parallel.tp), fmt::format("--ep-size={}", parallel.ep),
                    fmt::format("--context-length={}", server.context + kContextMargin),
                    fmt::format("--max-running-requests={}", settings.max_batch),
                    fmt::format("--max-total-tokens={}", server.kv_tokens), "--skip-tokenizer-init",
                    "--skip-server-warmup", "--log-level-http=warning",
                    // Otherwise each rank spins on a core while the trainer works.
                    "--sleep-on-idle"},
      .environment = {
          // Unlike a command line, other users cannot read this.
          {kKeyVariable, admin_key},
          // Without it, SGLang finds its address by a route to a public one.
          {"SGLANG_HOST_IP", "127.0.0.1"},
          // PyTorch's TCP store would listen on every interface.
          {"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE",
           fmt::format("file://{}-store-{}", loading.scratch.string(), random_text())},
          // Its own sockets are temporary files that it never removes.
          {"TMPDIR", loading.scratch.parent_path().string()},
          // For the margin, which no token reaches.
          {"SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN", "1"},
          {"SGLANG_RETURN_ORIGINAL_LOGPROB", "0"},
      }};
  if (!loading.ticket) {
    command.arguments.emplace_back("--device=cpu");
    command.environment["SGLANG_USE_CPU_ENGINE"] = "1";
  } else if (server.sleeps) {
    command.arguments.emplace_back("--enable-memory-saver");
  }
  return command;
}

}  // namespace baton::worker::server::sglang
