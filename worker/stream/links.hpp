#pragma once

#include <map>
#include <memory>
#include <vector>

#include "protocol/time.hpp"
#include "worker/hosts/directory.hpp"
#include "worker/peers.hpp"

namespace baton::worker::stream {

/// This worker's calls to other workers, over one connection to each. An answer may depend on a whole chain
/// of them, so a call has no deadline. Instead each link checks that its own far end is alive, and so the
/// error names the worker that is not.
class Links {
 public:
  /// `timeout` is the job's update.timeout.
  Links(process::Loop& loop, int index, const Directory& directory, protocol::Duration timeout);

  /// Never replies at once. The request may arrive twice, as it is sent again if the connection was lost.
  void call(const protocol::Address& to, protocol::Message request, OnReply on_reply);

 private:
  struct Call {
    protocol::Message request;
    OnReply on_reply;
    bool is_repeat = false;
  };
  struct Link {
    protocol::Address address;
    std::optional<protocol::Uplink> uplink;
    std::map<protocol::RequestId, Call> calls;
    protocol::RequestId last_id{};
    /// Counted rather than timed, so that a stall of this worker is not blamed on the other.
    int unanswered_beats = 0;
    bool is_closed = false;

    protocol::RequestId send(protocol::Message request);
  };

  void place(const protocol::Address& to, Call call);
  Link& link_to(const protocol::Address& address);
  void receive(Link& link, protocol::Envelope envelope);
  void beat();
  void schedule_beat();
  /// Returns its calls.
  std::map<protocol::RequestId, Call> close(int worker);
  void fail(Call call, std::string reason);
  void schedule_chores();

  process::Loop& loop_;
  int index_;
  const Directory& directory_;
  protocol::Duration patience_;
  std::map<int, std::unique_ptr<Link>> links_;
  process::Alarm pulse_;
  bool is_beating_ = false;
  // What cannot be done from within a call or a link's own receiver.
  process::Alarm chores_;
  std::vector<std::unique_ptr<Link>> closed_;
  std::vector<std::pair<OnReply, std::string>> failed_;
};

}  // namespace baton::worker::stream
