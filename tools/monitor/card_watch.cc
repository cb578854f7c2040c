#include "tools/monitor/card_watch.h"

#include <condition_variable>
#include <mutex>

#include "tools/ledger/time.h"
#include "tools/monitor/nvml.h"
#include "tools/system/detached_thread.h"
#include "tools/system/proc.h"

namespace gputrace {
namespace {

// A failing thread gives the monitor half a second in all.
constexpr std::chrono::milliseconds kWaitAtFailure(350);
constexpr std::chrono::milliseconds kWait(100);
// NVML's own start can take seconds on a machine with many cards.
constexpr uint64_t kHang = 10 * kSecond;

}  // namespace

struct CardWatch::Exchange {
  void Serve() {
    Nvml nvml;
    uint64_t load_error = 0;
    const bool loaded = nvml.Load(load_error);
    std::unique_lock lock(mutex);
    error = load_error;
    absent = !loaded;
    changed.notify_all();
    if (!loaded) return;
    for (;;) {
      changed.wait(lock, [&] { return asked != 0; });
      lock.unlock();
      std::vector<CardState> read = nvml.ReadCards();
      lock.lock();
      cards = std::move(read);
      asked = 0;
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  uint64_t asked = 0;  // When, or 0 once answered.
  bool absent = false;
  uint64_t error = 0;
  std::vector<CardState> cards;
};

void CardWatch::NoteHang() {
  if (!std::exchange(hang_noted_, true)) writer_.Write(MonotonicNow(), format::NvmlTrouble{});
}

void CardWatch::Sample(bool at_failure) {
  if (exchange_ == nullptr) {
    exchange_ = std::make_shared<Exchange>();
    if (!StartDetachedThread([exchange = exchange_] { exchange->Serve(); }))
      exchange_->absent = true;
  }
  Exchange& exchange = *exchange_;
  std::unique_lock lock(exchange.mutex);
  const auto answered = [&] { return exchange.asked == 0 || exchange.absent; };
  const auto deadline = std::chrono::steady_clock::now() + (at_failure ? kWaitAtFailure : kWait);
  // An answer that comes late is of no known moment, and is dropped.
  if (!answered() && MonotonicNow() - exchange.asked > kHang) return NoteHang();
  if (!answered() && !(at_failure && exchange.changed.wait_until(lock, deadline, answered))) return;
  const uint64_t began = exchange.asked = MonotonicNow();
  exchange.changed.notify_all();
  if (!exchange.changed.wait_until(lock, deadline, answered)) return;
  const uint64_t now = MonotonicNow();
  if (const uint64_t error = std::exchange(exchange.error, 0))
    writer_.Write(now, format::NvmlTrouble{error});
  used_by_.clear();
  used_ = 0;
  for (CardState& card : exchange.cards) {
    used_ += card.figures.capacity - card.figures.free_bytes;
    for (const format::GpuUser& user : card.users) {
      used_by_[user.pid] += user.bytes;
      writer_.Write(now, user);
    }
    card.figures.uuid = {card.uuid};
    card.figures.name = {card.name};
    card.figures.duration = now - began;
    card.figures.at_failure = at_failure;
    writer_.Write(now, card.figures);
  }
}

uint64_t CardWatch::UsedBy(pid_t pid) const {
  const auto own = used_by_.find(pid);
  return own != used_by_.end() ? own->second : used_;
}

void CardWatch::Finish() {
  if (exchange_ == nullptr) return;
  std::unique_lock lock(exchange_->mutex);
  if (!exchange_->changed.wait_for(lock, kWait,
                                   [&] { return exchange_->asked == 0 || exchange_->absent; }))
    NoteHang();
}

}  // namespace gputrace
