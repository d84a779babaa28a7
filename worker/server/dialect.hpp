#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "memory/legacy_ipc.hpp"
#include "process/children.hpp"
#include "protocol/messages.hpp"
#include "weights/window.hpp"
#include "worker/server/call.hpp"

namespace baton::worker::server {

/// What a server loads its weights from. It outlives every dialect.
struct Loading {
  /// Holds one window at a time.
  const memory::Region& buffer;
  /// For a buffer on a GPU. One on the host is offered as "window" at `memory_socket`.
  std::optional<memory::IpcTicket> ticket;
  std::string memory_socket;
  /// All that a whole update brings, in order.
  std::span<const weights::Window> windows;
  /// A path in the job's private folder, which goes when the job does. An earlier life may have used it.
  std::filesystem::path scratch;
};

/// One request for more tokens.
struct Ask {
  std::vector<std::int32_t> tokens;
  /// With what is left of the sample's budget.
  protocol::Sampling sampling;
  std::uint64_t seed;

  /// Servers take no more than 63 bits.
  std::uint64_t signed_seed() const { return seed & (~std::uint64_t{0} >> 1U); }
};

struct Completion {
  /// With the stop token, if one ended it.
  std::vector<std::int32_t> tokens;
  /// Of log_softmax(logits / temperature) over the whole vocabulary, before top-p.
  std::vector<float> logprobs;
  protocol::Finish finish;
};

/// The calls that one kind of server understands, and what is known of one server's state. It opens no
/// socket. Each start of a server gets a new one. A method that throws fails its step.
class Dialect {
 public:
  virtual ~Dialect() = default;

  /// Such as "vLLM".
  virtual std::string_view name() const = 0;
  /// The bearer token of every call, or empty for none.
  virtual std::string key() const { return {}; }
  /// What follows the interpreter, and what to add to the environment.
  virtual process::Command command(std::uint16_t port) const = 0;
  /// It is asked again until it gives 200.
  virtual std::string readiness_route() const = 0;
  /// Otherwise it needs a restart once it has failed a call with a status of 500 or more.
  virtual bool outlives_its_errors() const { return true; }
  /// Checks the version and the routes, and pauses the server.
  virtual Calls greet() = 0;

  /// Makes the requests in flight come back with the tokens that they have. It may be repeated.
  virtual Calls abort_all() = 0;
  /// No request is in flight during these two, nor from a pause to the next `resume`.
  virtual Calls pause() = 0;
  virtual Calls flush() = 0;
  /// Comes only for weights that have passed coverage and digest, after both tags have woken.
  virtual Calls resume() = 0;

  /// Each gives no call if the server is in that state already. It is paused before and after.
  virtual Calls sleep_kv_cache() = 0;
  virtual Calls sleep_weights(bool keep) = 0;
  virtual Calls wake_weights() = 0;
  /// Like `resume`, it comes only for verified weights, as it may set the server running.
  virtual Calls wake_kv_cache() = 0;

  /// An update that began may never be ended, and the next one then begins all the same.
  virtual Calls begin_update() = 0;
  /// Runs on a background thread before `load`, for work on the bytes. The window lacks the tensors that did
  /// not arrive whole.
  virtual void stage(const weights::Window& /*window*/) {}
  /// The buffer is written again once these are answered.
  virtual Calls load(const weights::Window& window) = 0;
  virtual Calls end_update(protocol::Version version) = 0;
  /// Fails unless the update has ended and, as far as the server can tell, is whole.
  virtual Calls audit() = 0;

  virtual Call generate(const Ask& ask, std::function<void(Completion)> on_done) = 0;
  /// Gives the values as the wire has them: a row of candidates for each of the tokens.
  virtual Calls logprobs(const protocol::Logprobs& request,
                         std::function<void(std::vector<float>)> on_done) = 0;
};

/// `settings` has a server. Both arguments outlive the result.
std::unique_ptr<Dialect> speak_vllm(const protocol::Start& settings, const Loading& loading);
std::unique_ptr<Dialect> speak_sglang(const protocol::Start& settings, const Loading& loading);

}  // namespace baton::worker::server
