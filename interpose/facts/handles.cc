#include "interpose/facts/handles.h"

#include <array>

#include "interpose/stack/capture.h"
#include "interpose/system/intern_table.h"

namespace gputrace::interpose {
namespace {

// Which handles are known to be live, so that destroying any other can be given a stack without
// every destruction paying for one. A newer handle may displace an older: replay has the last word.
std::array<std::atomic<uint64_t>, 8192> live;

uint64_t MarkOf(const Call& call, uint64_t handle) {
  uint64_t mark = Mix(0, handle);
  for (const char c : call.resource()) mark = mark * 31 + static_cast<uint8_t>(c);
  return mark;
}

std::atomic<uint64_t>& SlotOf(uint64_t handle) { return live[Mix(0, handle) % live.size()]; }

}  // namespace

void RecordCreation(Call& call, uint64_t handle, uint64_t traits, bool further) {
  Recording recording;
  if (!recording || handle == 0) return;
  SlotOf(handle).store(MarkOf(call, handle), std::memory_order_relaxed);
  recording.Write(format::Acquire{.call = recording.Id(call),
                                  .stack = StackOf(recording),
                                  .key = {handle},
                                  .traits = traits,
                                  .further = further ? 1U : 0U});
}

void RecordDestruction(Call& call, uint64_t handle) {
  Recording recording;
  if (!recording) return;
  NoticeTeardown(recording);
  uint64_t mark = MarkOf(call, handle);
  const bool known =
      handle == 0 || SlotOf(handle).compare_exchange_strong(mark, 0, std::memory_order_relaxed);
  recording.Write(format::Release{
      .call = recording.Id(call), .key = {handle}, .stack = known ? 0 : StackOf(recording)});
}

}  // namespace gputrace::interpose
