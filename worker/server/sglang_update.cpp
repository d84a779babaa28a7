#include "worker/server/sglang_update.hpp"

#include <fmt/core.h>

#include "worker/server/sglang_bucket.hpp"

namespace baton::worker::server::sglang {
namespace {

namespace json = boost::json;

Call succeeding(std::string route, json::object body) {
  return {std::move(route), std::move(body), expect("success", true)};
}

Call post_process(bool restore) {
  return succeeding("POST /post_process_weights",
                    {{"restore_weights_before_load", restore}, {"post_process_quantization", !restore}});
}

/// SGLang answers a load while its GPUs may still be reading the buffer. Only a release waits for them, and
/// one of a tag that it does not know frees nothing.
Call await_devices() {
  return {"POST /release_memory_occupation", json::object{{"tags", json::array{"none"}}}};
}

/// Before sessions, only the first rank's GPU is awaited by that. A load ends in a barrier, which each rank
/// reaches after its own release, and this one has no tensors.
Call await_ranks(std::size_t ranks) {
  constexpr std::string_view kPickledEmptyList = "gARdLg==";
  json::object body{{"flush_cache", false}};
  body["serialized_named_tensors"] = json::array(ranks, json::string(kPickledEmptyList));
  return succeeding("POST /update_weights_from_tensor", std::move(body));
}

}  // namespace

Updater::Updater(const protocol::Start& settings, const Loading& loading, const Traits& traits)
    : server_(settings.server.value()),
      loading_(loading),
      traits_(traits),
      quantization_(weights::parse_quantization_config(settings.quantization_config.text)),
      from_disk_(server_.transport == "disk") {}

Calls Updater::begin() {
  if (open_) {
    throw std::runtime_error(
        "an earlier update is still open, and cannot be cancelled, so it needs a restart");
  }
  ended_ = false;
  loaded_.clear();
  checkpoint_.reset();
  return restore();
}

Calls Updater::restore() {
  if (traits_.hooks == Hooks::session) {
    open_ = true;
    return {succeeding("POST /begin_weight_update", {})};
  }
  if (traits_.hooks == Hooks::post_process && weights::requires_restore_before_update(quantization_)) {
    open_ = true;
    return {post_process(/*restore=*/true)};
  }
  return {};
}

void Updater::stage(const weights::Window& window) {
  if (from_disk_) {
    (checkpoint_ ? *checkpoint_ : checkpoint_.emplace(loading_)).add(window);
  } else {
    bucket_ = serialize_bucket(loading_, window);
  }
}

Calls Updater::load(const weights::Window& window) {
  for (const weights::WindowTensor& tensor : window) {
    loaded_.insert(tensor.target);
  }
  if (from_disk_ || window.empty()) {
    return {};
  }
  json::object body{{"load_format", "flattened_bucket"}, {"flush_cache", false}};
  body["serialized_named_tensors"] =
      json::array(server_.devices.size(), json::string(std::exchange(bucket_, {})));
  // A list in braces would copy the bucket again.
  Calls calls;
  calls.push_back(succeeding("POST /update_weights_from_tensor", std::move(body)));
  calls.push_back(await_devices());
  if (traits_.hooks != Hooks::session && loading_.ticket && server_.devices.size() > 1) {
    calls.push_back(await_ranks(server_.devices.size()));
  }
  return calls;
}

Calls Updater::end(protocol::Version version) {
  if (from_disk_ && first_missing() != nullptr) {
    // SGLang would take the gaps for weights. The update does not end, and coverage names all that it lacks.
    checkpoint_.reset();
    return {};
  }
  label_ = fmt::format("baton-{}", version);
  return (from_disk_ ? Calls{load_checkpoint()} : finalize()) +
         Calls{{"POST /update_weight_version",
                json::object{{"new_version", label_}, {"abort_all_requests", false}},
                [this](const Reply& reply) {
                  expect("success", true)(reply);
                  open_ = false;
                  ended_ = true;
                  return Calls{};
                }}};
}

Calls Updater::finalize() {
  if (traits_.hooks == Hooks::session) {
    return {succeeding("POST /end_weight_update", {})};
  }
  if (traits_.hooks == Hooks::post_process && weights::requires_post_process_after_update(quantization_)) {
    open_ = true;
    return {post_process(/*restore=*/false)};
  }
  return {};
}

Call Updater::load_checkpoint() {
  // The format defaults to that of its start, which draws random weights and reports success.
  return {.route = "POST /update_weights_from_disk",
          .body = json::object{{"model_path", checkpoint_.value().folder().string()},
                               {"load_format", "safetensors"},
                               {"flush_cache", false}},
          .then =
              [this](const Reply& reply) {
                // Only rank 0 answers. A slower one that found no file would keep its old weights in silence.
                if (server_.devices.size() == 1) {
                  checkpoint_.reset();
                }
                if (const auto failure = failure_in(reply)) {
                  throw std::runtime_error(*failure);
                }
                return expect("success", true)(reply);
              },
          .sees_failures = true};
}

Calls Updater::audit() const {
  if (const weights::WindowTensor* missing = first_missing()) {
    throw std::runtime_error(fmt::format("it was not sent {}", missing->name));
  }
  if (!ended_) {
    throw std::runtime_error("its update has not ended");
  }
  return {{"GET /model_info", {}, expect("weight_version", json::string(label_))}};
}

const weights::WindowTensor* Updater::first_missing() const {
  for (const weights::Window& window : loading_.windows) {
    for (const weights::WindowTensor& tensor : window) {
      if (!loaded_.contains(tensor.target)) {
        return &tensor;
      }
    }
  }
  return nullptr;
}

}  // namespace baton::worker::server::sglang
