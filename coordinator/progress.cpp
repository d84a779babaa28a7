#include "coordinator/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <map>

namespace baton::coordinator {

Progress::Progress(int steps) : steps_(steps), terminal_(::isatty(STDOUT_FILENO) != 0) {}

void Progress::show(const core::StepRecord& record) {
  const auto metric = [&](const char* name) { return record.metrics.at(name).value_or(NAN); };
  elapsed_s_ += metric("time/step_s");
  ++steps_timed_;
  if (!terminal_ && elapsed_s_ < shown_at_s_ + 1 && steps_timed_ != 1 && record.step != steps_) {
    return;
  }
  shown_at_s_ = elapsed_s_;
  const auto left = std::lround(elapsed_s_ / steps_timed_ * (steps_ - record.step));
  const std::string line = fmt::format(
      "step {}/{}  reward {:.3f}  rollout {:.2f}s  score {:.2f}s  train {:.2f}s  update {:.2f}s  "
      "{}:{:02}:{:02} left",
      record.step, steps_, metric("reward/mean"), metric("time/rollout_s"), metric("time/reward_s"),
      metric("time/train_s"), metric("time/update_s"), left / 3600, left / 60 % 60, left % 60);
  // Wrapping is turned off for the line, as a wrapped one cannot be redrawn.
  std::fputs((terminal_ ? "\r\033[K\033[?7l" + line + "\033[?7h" : line + "\n").c_str(), stdout);
  std::fflush(stdout);
  line_open_ = terminal_;
}

void Progress::show(const core::EvalRecord& record) {
  constexpr std::string_view kPassAt = "pass@";
  const auto metric = [&](const char* name) {
    const auto found = record.metrics.find(name);
    return found == record.metrics.end() ? std::nullopt : found->second;
  };
  std::map<int, double> pass_rates;
  for (const auto& [name, value] : record.metrics) {
    if (name.starts_with(kPassAt)) {
      pass_rates[std::stoi(name.substr(kPassAt.size()))] = value.value_or(NAN);
    }
  }
  std::string line = fmt::format("eval {}, version {}  reward {:.3f}", record.set, record.version,
                                 metric("reward/mean").value_or(NAN));
  for (const auto& [tries, rate] : pass_rates) {
    line += fmt::format("  pass@{} {:.3f}", tries, rate);
  }
  if (const double unscored = metric("reward/unscored").value_or(0); unscored > 0) {
    line += fmt::format("  ({:.0f} not scored)", unscored);
  }
  interrupt();
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void Progress::interrupt() {
  if (std::exchange(line_open_, false)) {
    std::fputs("\n", stdout);
    std::fflush(stdout);
  }
}

}  // namespace baton::coordinator
