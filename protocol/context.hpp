#pragma once

// What the sockets of one process share. Only this folder includes it.

#include <zmq.hpp>

#include "protocol/keys.hpp"

namespace baton::protocol {

zmq::context_t& context();

/// Each of these two holds for the binds or connects that follow it.
void guard_as_server(zmq::socket_t& socket, const Keys& keys);
void guard_as_client(zmq::socket_t& socket, const Keys& keys);

/// Even a call that does not block fails if a signal, such as a child's exit, arrives during it.
template <class Call>
auto despite_signals(const Call& call) {
  while (true) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) {
        throw;
      }
    }
  }
}

}  // namespace baton::protocol
