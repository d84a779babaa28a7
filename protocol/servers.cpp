#include "protocol/servers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <charconv>

namespace baton::protocol {
namespace {

namespace json = boost::json;

struct OwnOption {
  std::string_view kind;
  std::string_view flag;
  std::string_view advice;
};

constexpr std::string_view kModel = "Use model.path";
constexpr std::string_view kParallel = "Use engine.parallel";
constexpr std::string_view kCache = "Use engine.kv_cache";
constexpr std::string_view kReplicas = "Raise cluster.devices for more engines";
constexpr std::string_view kFixed = "Remove it";

/// Those that Baton sets, or whose use would break what it counts on. An empty kind is both.
constexpr auto kOwnOptions = std::to_array<OwnOption>({
    {"", "host", kFixed},
    {"", "port", kFixed},
    {"", "api-key", kFixed},
    {"", "config", "Write its entries here"},
    {"", "model", kModel},
    {"", "dtype", "Use model.dtype"},
    {"", "quantization", "Use model.quantization_config"},
    {"", "load-format", kFixed},
    {"", "nnodes", kFixed},
    {"", "tensor-parallel-size", kParallel},
    {"", "pipeline-parallel-size", kParallel},
    {"", "data-parallel-size", kReplicas},
    {"vllm", "uds", kFixed},
    {"vllm", "tp", kParallel},
    {"vllm", "enable-expert-parallel", kParallel},
    {"vllm", "max-num-seqs", "Use engine.max_batch"},
    {"vllm", "max-model-len", "It follows from the prompts and rollout.max_new_tokens"},
    {"vllm", "kv-cache-memory-bytes", kCache},
    {"vllm", "gpu-memory-utilization", kCache},
    {"vllm", "enable-sleep-mode", "Use cluster.offload"},
    {"vllm", "logprobs-mode", kFixed},
    {"vllm", "max-logprobs", kFixed},
    {"vllm", "generation-config", kFixed},
    {"vllm", "override-generation-config", "Use the keys of rollout"},
    {"vllm", "hf-overrides", "Change the model's config.json, which the trainer reads too"},
    {"vllm", "worker-extension-cls", kFixed},
    {"vllm", "weight-transfer-config", kFixed},
    {"vllm", "distributed-executor-backend", kFixed},
    {"sglang", "model-path", kModel},
    {"sglang", "tp-size", kParallel},
    {"sglang", "ep-size", kParallel},
    {"sglang", "expert-parallel-size", kParallel},
    {"sglang", "pp-size", kParallel},
    {"sglang", "dp-size", kReplicas},
    {"sglang", "device", "Use cluster.device"},
    {"sglang", "base-gpu-id", "Use CUDA_VISIBLE_DEVICES"},
    {"sglang", "gpu-id-step", "Use CUDA_VISIBLE_DEVICES"},
    {"sglang", "context-length", "It follows from the prompts and rollout.max_new_tokens"},
    {"sglang", "preferred-sampling-params", "Use the keys of rollout"},
    {"sglang", "admin-api-key", kFixed},
    {"sglang", "ssl-certfile", kFixed},
    {"sglang", "grpc-mode", kFixed},
    {"sglang", "use-ray", kFixed},
    {"sglang", "node-rank", kFixed},
    {"sglang", "dist-init-addr", kFixed},
    {"sglang", "nccl-init-addr", kFixed},
    {"sglang", "disaggregation-mode", kFixed},
    {"sglang", "allow-auto-truncate", kFixed},
    {"sglang", "speculative-algorithm", "Remove it, as no update would reach the draft model"},
    {"sglang", "delete-ckpt-after-loading", "Remove it, as it would delete model.path"},
    {"sglang", "max-running-requests", "Use engine.max_batch"},
    {"sglang", "max-total-tokens", kCache},
    {"sglang", "enable-memory-saver", "Use cluster.offload"},
    {"sglang", "json-model-override-args", "Change the model's config.json, which the trainer reads too"},
});

std::string flag_of(std::string_view name) {
  std::string flag(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(flag, '_', '-');
  return flag;
}

/// A negative number is none.
bool is_flag(std::string_view word) {
  return word.starts_with('-') && word.find_first_of("0123456789.", 1) != 1;
}

std::string text_of(const json::value& value) {
  if (value.is_double()) {
    return fmt::format("{}", value.get_double());
  }
  return value.is_string() ? std::string(value.get_string()) : json::serialize(value);
}

}  // namespace

std::optional<ServerAddress> parse_loopback_url(std::string_view url) {
  url.remove_suffix(url.ends_with('/') ? 1 : 0);
  for (const auto& [start, host] :
       {std::pair<std::string_view, const char*>{"http://127.0.0.1:", "127.0.0.1"},
        {"http://localhost:", "127.0.0.1"},
        {"http://[::1]:", "::1"}}) {
    std::uint16_t port = 0;
    if (url.starts_with(start)) {
      const auto [end, error] = std::from_chars(url.begin() + start.size(), url.end(), port);
      if (error == std::errc{} && end == url.end() && port > 0) {
        return ServerAddress{host, port};
      }
    }
  }
  return std::nullopt;
}

std::optional<std::string> option_obstacle(std::string_view kind, std::string_view name,
                                           const json::value& value) {
  const std::string flag = flag_of(name);
  if (flag.empty() || flag.find_first_of("= ") != std::string::npos) {
    return "is not an option's name. Write it as `name: value`";
  }
  // Both servers take the start of a name for the whole.
  const std::string_view stem = std::string_view(flag).substr(0, flag.find('.'));
  const auto* own = std::ranges::find_if(kOwnOptions, [&](const OwnOption& option) {
    return (option.kind.empty() || option.kind == kind) &&
           option.flag.starts_with(stem.starts_with("no-") ? stem.substr(3) : stem);
  });
  if (own != kOwnOptions.end()) {
    return fmt::format("is Baton's to set. {}", own->advice);
  }
  if (value.is_null()) {
    return "has no value. Give true for a switch";
  }
  if (kind == "sglang" && value == false) {
    return "is false. Remove it, or turn on SGLang's opposite switch if it has one";
  }
  if (value.is_array() && std::ranges::any_of(value.get_array(), [](const json::value& item) {
        return item.is_string() && is_flag(item.get_string());
      })) {
    return "lists another option. Give that an entry of its own";
  }
  return std::nullopt;
}

std::vector<std::string> to_arguments(std::string_view options) {
  const json::value parsed = json::parse(options);
  std::vector<std::string> arguments;
  for (const auto& [name, value] : parsed.is_null() ? json::object() : parsed.as_object()) {
    if (value.is_bool()) {
      arguments.push_back((value.get_bool() ? "--" : "--no-") + flag_of(name));
    } else if (value.is_array()) {
      arguments.push_back("--" + flag_of(name));
      std::ranges::transform(value.get_array(), std::back_inserter(arguments), text_of);
    } else {
      arguments.push_back(fmt::format("--{}={}", flag_of(name), text_of(value)));
    }
  }
  return arguments;
}

}  // namespace baton::protocol
