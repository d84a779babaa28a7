#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "process/loop.hpp"

namespace baton::process {

/// A thread for work that would hold up the loop's deadlines and requests.
class Background {
 public:
  /// The text of the exception that the work threw, if it did.
  using Failure = std::optional<std::string>;

  explicit Background(Loop& loop);
  ~Background();

  /// Work runs in the order given. `then` follows it, on the loop.
  void run(std::function<void()> work, std::function<void(Failure)> then);

 private:
  struct State;
  Loop& loop_;
  std::unique_ptr<State> state_;
};

}  // namespace baton::process
