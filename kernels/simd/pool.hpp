#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace baton::kernels::simd {

/// Threads that sleep between calls. The caller counts as one of them.
class Pool {
 public:
  using Task = std::function<void(std::size_t)>;

  explicit Pool(unsigned threads);

  /// Returns when task(0) to task(count - 1) have run. The task must not throw.
  void run(std::size_t count, const Task& task);

 private:
  void serve(const std::stop_token& stop);
  void drain(const Task& task);

  std::mutex mutex_;
  std::condition_variable_any work_arrived_;
  std::condition_variable thread_left_;
  const Task* task_ = nullptr;
  std::size_t count_ = 0;
  std::atomic<std::size_t> next_ = 0;
  unsigned busy_ = 0;
  // Last, so that the threads end before the state that they use.
  std::vector<std::jthread> threads_;
};

}  // namespace baton::kernels::simd
