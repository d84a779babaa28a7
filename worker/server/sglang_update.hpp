#pragma once

#include <unordered_set>

#include "weights/post_process.hpp"
#include "worker/server/sglang_checkpoint.hpp"
#include "worker/server/sglang_greeting.hpp"

namespace baton::worker::server::sglang {

/// Brings weights to one server, by either transport. Its methods are those of a Dialect.
class Updater {
 public:
  Updater(const protocol::Start& settings, const Loading& loading, const Traits& traits);

  Calls begin();
  void stage(const weights::Window& window);
  Calls load(const weights::Window& window);
  Calls end(protocol::Version version);
  Calls audit() const;

  /// What the server calls the last weights that an update ended with.
  const std::string& label() const { return label_; }

 private:
  Calls restore();
  Calls finalize();
  Call load_checkpoint();
  const weights::WindowTensor* first_missing() const;

  const protocol::Server& server_;
  const Loading& loading_;
  const Traits& traits_;
  std::optional<weights::QuantizationConfig> quantization_;
  bool from_disk_;
  /// From the sending of a hook until finalize has succeeded. Neither hook is safe to repeat.
  bool open_ = false;
  bool ended_ = false;
  std::unordered_set<std::size_t> loaded_;
  std::string label_;
  /// What `stage` leaves for the calls that follow.
  std::string bucket_;
  std::optional<RamCheckpoint> checkpoint_;
};

}  // namespace baton::worker::server::sglang
