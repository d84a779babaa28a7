#include "tests/simulation/script.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tests/scenario/scenario.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;
using scenario::parse;
using scenario::Words;

std::string time_option(const char* name, Milliseconds time) {
  return time.count() == 0 ? "" : fmt::format(" {}={}", name, time.count());
}

Milliseconds time_in(const Words& words, const std::string& name) {
  return Milliseconds(std::stoll(scenario::option(words, name, "0")));
}

Peer peer_at(const Words& words, std::size_t index) {
  return {parse<PeerRole>(words.at(index)), std::stoi(words.at(index + 1))};
}

Shape read_shape(const Words& words) {
  Shape shape;
  std::size_t known = 0;
  for (const auto& [name, field] : kShapeFields) {
    if (const std::string value = scenario::option(words, name, ""); !value.empty()) {
      shape.*field = std::stoi(value);
      ++known;
    }
  }
  if (known + 1 != words.size()) {
    throw std::invalid_argument("the script's job has a word that is no NAME=NUMBER of a Shape");
  }
  return shape;
}

}  // namespace

const std::array<ShapeField, 39> kShapeFields{{{"devices", &Shape::devices},
                                               {"trainer_devices", &Shape::trainer_devices},
                                               {"engine_ranks", &Shape::engine_ranks},
                                               {"servers", &Shape::servers},
                                               {"offload", &Shape::offload},
                                               {"compressed_tensors", &Shape::compressed_tensors},
                                               {"fp8", &Shape::fp8},
                                               {"digest", &Shape::digest},
                                               {"probe", &Shape::probe},
                                               {"steps", &Shape::steps},
                                               {"prompts", &Shape::prompts},
                                               {"samples", &Shape::samples},
                                               {"rows", &Shape::rows},
                                               {"checkpoint_every", &Shape::checkpoint_every},
                                               {"halt", &Shape::halt},
                                               {"update_retries", &Shape::update_retries},
                                               {"max_restarts", &Shape::max_restarts},
                                               {"min_engines", &Shape::min_engines},
                                               {"sharded", &Shape::sharded},
                                               {"saves_checkpoints", &Shape::saves_checkpoints},
                                               {"republishes", &Shape::republishes},
                                               {"max_tokens", &Shape::max_tokens},
                                               {"max_staleness", &Shape::max_staleness},
                                               {"oversample", &Shape::oversample},
                                               {"gpus", &Shape::gpus},
                                               {"max_batch", &Shape::max_batch},
                                               {"filter", &Shape::filter},
                                               {"unscorable", &Shape::unscorable},
                                               {"turns", &Shape::turns},
                                               {"slow_task", &Shape::slow_task},
                                               {"saves_samples", &Shape::saves_samples},
                                               {"eval_sets", &Shape::eval_sets},
                                               {"eval_every", &Shape::eval_every},
                                               {"timing", &Shape::timing},
                                               {"host_size", &Shape::host_size},
                                               {"spare_devices", &Shape::spare_devices},
                                               {"nccl", &Shape::nccl},
                                               {"lease", &Shape::lease},
                                               {"shadow", &Shape::shadow}}};

std::string to_text(const Mishap& mishap) {
  const auto& [site, peer, what, nth] = mishap.cue;
  const Peer victim = mishap.victim;
  return fmt::format("when {} {} {} {} {} then {}{}{}{}", name_of(site), name_of(peer.role), peer.index, what,
                     nth, name_of(mishap.kind),
                     has_victim(mishap.kind) ? fmt::format(" {} {}", name_of(victim.role), victim.index) : "",
                     time_option("after", mishap.after), time_option("for", mishap.length));
}

std::string to_text(const Fault& fault) {
  return fmt::format(
      "fault {} {} {} {} {}{}", name_of(fault.action), name_of(fault.victim()), fault.worker,
      name_of(fault.at), fault.version,
      time_option("for", std::chrono::round<Milliseconds>(std::chrono::duration<double>(fault.seconds))));
}

std::string to_text(const Script& script) {
  std::string text = "> job";
  for (const auto& [name, field] : kShapeFields) {
    text += script.shape.*field == Shape{}.*field ? "" : fmt::format(" {}={}", name, script.shape.*field);
  }
  for (const Fault& fault : script.faults) {
    text += "\n> " + to_text(fault);
  }
  for (const Mishap& mishap : script.mishaps) {
    text += "\n> " + to_text(mishap);
  }
  return text + "\n> run\n";
}

void read_command(const Words& words, Script& script) {
  if (words.at(0) == "job") {
    script = {read_shape(words)};
  } else if (words[0] == "fault") {
    const Peer victim = peer_at(words, 2);
    script.faults.push_back({parse<Phase>(words.at(4)), victim.index, Version{std::stoi(words.at(5))},
                             parse<FaultAction>(words[1]),
                             std::chrono::duration<double>(time_in(words, "for")).count(), victim.role});
  } else if (words[0] == "when") {
    const auto kind = parse<Kind>(words.at(7));
    script.mishaps.push_back({{parse<Site>(words[1]), peer_at(words, 2), words[4], std::stoi(words[5])},
                              kind,
                              has_victim(kind) ? peer_at(words, 8) : Peer{},
                              time_in(words, "after"),
                              time_in(words, "for")});
  } else {
    throw std::invalid_argument("the script has the unknown command " + words[0]);
  }
}

}  // namespace baton::simulation
