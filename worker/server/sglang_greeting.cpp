#include "worker/server/sglang_greeting.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/json/serialize.hpp>

#include "weights/parallel.hpp"
#include "weights/post_process.hpp"

namespace baton::worker::server::sglang {
namespace {

namespace json = boost::json;

constexpr std::array kOldestRelease{0, 5, 15};
constexpr std::array kFirstUnknownRelease{2, 0, 0};
constexpr std::array kReleaseThatMayWakeTwice{1, 0, 1};

constexpr unsigned kWrongKey = 401;
constexpr unsigned kHasNoKey = 403;

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> reason, Arguments&&... arguments) {
  throw std::runtime_error(fmt::format(reason, std::forward<Arguments>(arguments)...));
}

void check_settings(const json::value& info, const protocol::Start& settings) {
  const protocol::Server& server = settings.server.value();
  const auto parallel = weights::Parallel::parse(server.parallel.text);
  const bool on_gpus = memory::cuda_ordinal(settings.device).has_value();
  json::object wanted{{"tp_size", parallel.tp},
                      {"ep_size", parallel.ep},
                      {"pp_size", 1},
                      {"dp_size", 1},
                      {"device", on_gpus ? "cuda" : "cpu"},
                      {"dtype", settings.dtype},
                      // No update reaches a draft model.
                      {"speculative_algorithm", nullptr},
                      {"preferred_sampling_params", nullptr}};
  if (on_gpus && server.sleeps) {
    wanted["enable_memory_saver"] = true;
  }
  for (const auto& [name, value] : wanted) {
    if (const json::value& found = member(info, name); found != value) {
      refuse("its {} is {}, and the job needs {}", std::string_view(name), excerpt(json::serialize(found)),
             json::serialize(value));
    }
  }
  if (const auto limit = member(info, "max_req_input_len").to_number<std::int64_t>();
      std::cmp_less(limit, server.context)) {
    refuse("it has room for sequences of {} tokens, and the job needs {}. Raise {}", limit, server.context,
           server.url ? "its --context-length or --max-total-tokens"
                      : "engine.kv_cache, or mem_fraction_static in engine.options");
  }
}

void read_info(const json::value& info, const protocol::Start& settings, Traits& traits) {
  const std::string version = excerpt(member(info, "version").as_string());
  const auto release = parse_release(version);
  if (release < kOldestRelease || release >= kFirstUnknownRelease) {
    refuse("version {} is not supported. Install one from {} up to {}.x", version,
           fmt::join(kOldestRelease, "."), kFirstUnknownRelease[0] - 1);
  }
  check_settings(info, settings);
  traits.may_wake_twice = release >= kReleaseThatMayWakeTwice;
  traits.sleep_discards_weights =
      member(info, "enable_memory_saver") == true && member(info, "enable_weights_cpu_backup") != true;
  if (settings.server->url && settings.server->sleeps && !traits.may_wake_twice) {
    refuse(
        "version {} does not say whether it sleeps, and dies if it is woken twice. Remove engine.url, or "
        "use baton run with enough memory to need no offload",
        version);
  }
}

/// These routes take only a POST, so a GET runs nothing and still tells whether they exist.
Call look_for(const std::string& route, std::function<Calls(bool found)> then) {
  return {.route = "GET " + route,
          .then =
              [then = std::move(then)](const Reply& reply) {
                if (reply.status == kWrongKey || reply.status == kHasNoKey) {
                  refuse("status {}: set SGLANG_ADMIN_API_KEY to one key for both the server and Baton",
                         reply.status);
                }
                if (reply.status != kNotFound && reply.status != kWrongMethod) {
                  refuse("{}", failure_in(reply).value_or("it ran a route that should take only a POST"));
                }
                return then(reply.status == kWrongMethod);
              },
          .sees_failures = true};
}

Call require(const std::string& route) {
  return look_for(route, [route](bool found) -> Calls {
    if (!found) {
      refuse("it has no route {}", route);
    }
    return {};
  });
}

void refuse_if_hooks_are_needed(const protocol::Start& settings) {
  const auto config = weights::parse_quantization_config(settings.quantization_config.text);
  const bool restores = weights::requires_restore_before_update(config);
  if (restores || weights::requires_post_process_after_update(config)) {
    refuse(
        "it has neither /begin_weight_update nor /post_process_weights, so it cannot {} weights that come as "
        "tensors. {}",
        restores ? "restore" : "finalize",
        restores ? "Install a later SGLang" : "Install a later SGLang, or set engine.transport to disk");
  }
}

Call look_for_hooks(const protocol::Start& settings, Traits& traits) {
  const Call second_choice = look_for("/post_process_weights", [&](bool found) -> Calls {
    traits.hooks = found ? Hooks::post_process : Hooks::none;
    if (!found) {
      refuse_if_hooks_are_needed(settings);
    }
    return {};
  });
  return look_for("/begin_weight_update", [&traits, second_choice](bool found) -> Calls {
    traits.hooks = found ? Hooks::session : Hooks::none;
    return {found ? require("/end_weight_update") : second_choice};
  });
}

}  // namespace

Calls examine(const protocol::Start& settings, Traits& traits) {
  Calls calls{{.route = "GET /server_info", .then = [&](const Reply& reply) -> Calls {
                 read_info(reply.json(), settings, traits);
                 return {};
               }}};
  for (const char* route :
       {"/pause_generation", "/continue_generation", "/abort_request", "/update_weight_version"}) {
    calls.push_back(require(route));
  }
  return calls + (settings.server->transport == "disk"
                      ? Calls{require("/update_weights_from_disk")}
                      : Calls{require("/update_weights_from_tensor"), look_for_hooks(settings, traits)});
}

}  // namespace baton::worker::server::sglang
