#include "kernels/simd/pool.hpp"

namespace baton::kernels::simd {

Pool::Pool(unsigned threads) {
  for (unsigned i = 1; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }
}

void Pool::run(std::size_t count, const Task& task) {
  {
    const std::scoped_lock lock(mutex_);
    task_ = &task;
    count_ = count;
    next_ = 0;
  }
  if (count > 1) {
    work_arrived_.notify_all();
  }
  drain(task);
  // Only threads that joined are awaited, so one that gets no core in time delays nobody.
  std::unique_lock lock(mutex_);
  thread_left_.wait(lock, [this] { return busy_ == 0; });
}

void Pool::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (work_arrived_.wait(lock, stop, [this] { return next_ < count_; })) {
    const Task& task = *task_;
    ++busy_;
    lock.unlock();
    drain(task);
    lock.lock();
    --busy_;
    thread_left_.notify_one();
  }
}

void Pool::drain(const Task& task) {
  for (std::size_t index = next_++; index < count_; index = next_++) {
    task(index);
  }
}

}  // namespace baton::kernels::simd
