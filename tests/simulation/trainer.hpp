#pragma once

#include "tests/simulation/client.hpp"

namespace baton::simulation {

inline constexpr Weights kFirstWeights = 1;

/// Stands in for a training loop on baton.Trainer. It serves requests only while it waits for a reply.
class Trainer : public Client {
 public:
  Trainer(World& world, int rank) : Client(world, {protocol::PeerRole::trainer, rank}, kStartUp) {}

  /// What a worker can read of this version now.
  std::optional<Weights> offer(protocol::Version version) const {
    return version == version_ ? offered_ : std::nullopt;
  }

 private:
  void on_request(protocol::RequestId id, protocol::Message request) override;
  void on_reply(const protocol::Message& reply) override;
  void take_reply(const protocol::Message& reply);
  protocol::Message serve(const protocol::Message& request, const Luck& luck);

  void load(const protocol::Welcome& welcome);
  void restore(const std::string& folder);
  void train(const protocol::Batch& batch);
  void publish();
  void save_model();
  /// A piece of the loop's own code, which raises if it fails.
  void compute(std::string_view what, Span span, std::function<void(const Luck&)> then);
  void wait_for(protocol::Message request);
  void give_up(const char* error);
  void require_awake(std::string_view work) const;
  std::string file_name() const;

  Group* group_ = nullptr;
  protocol::Version version_{};
  Weights weights_ = kFirstWeights;
  std::optional<Weights> offered_;
  bool in_publish_ = false;
  bool leaving_ = false;
};

}  // namespace baton::simulation
