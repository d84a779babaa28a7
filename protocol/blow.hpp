#pragma once

#include <csignal>

#include "protocol/vocabulary.hpp"

namespace baton::protocol {

inline int signal_for(Blow blow) {
  if (blow == Blow::kill) {
    return SIGKILL;
  }
  return blow == Blow::freeze ? SIGSTOP : SIGCONT;
}

}  // namespace baton::protocol
