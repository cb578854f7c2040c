// Weighs the evidence on a card that refused a request. docs/gpu.md gives the rules in words.
#pragma once

#include <string>
#include <vector>

#include "tools/diagnose/gpu/card_table.h"
#include "tools/diagnose/gpu/step_need.h"

namespace gputrace {

// Tensors that earlier steps left behind.
struct TensorPile {
  uint64_t bytes() const { return TotalOf(holdings).bytes; }

  std::vector<Holding> holdings;
  uint64_t steps = 0;     // Over how many it grew. 0 if that is not known.
  bool extended = false;  // Each step replaces it with a larger one.
};

struct GpuEvidence {
  // The failure's scene must have a card.
  GpuEvidence(const Blame& blame, const Failure& failure);

  bool for_tensor() const;
  bool reserves() const;  // Addresses, with no memory behind them.
  // PyTorch's allocator was refused, emptied its cache, and went on.
  bool flushed() const;
  const std::vector<Holding>& crowd() const { return strays.empty() ? company : strays; }
  uint64_t pinned_idle() const { return user.idle - user.releasable - user.captured; }
  uint64_t unused() const { return user.releasable + user.captured + user.pool_idle; }

  // For the process's tensors.
  uint64_t room() const { return live + table.headroom; }
  // Whether the job's requests so far, and this one, would have fitted in expandable segments, with
  // or without giving free pages back.
  bool fits_expanded(bool giving_back) const;

  const Failure& failure;
  const CardScene& scene;
  CardTable table;
  CardUser user;  // The failing process.
  std::string asker;
  bool survived = false;
  bool cache_emptied = false;  // PyTorch had released all that it could before it gave up.
  bool expandable = false;     // It asked the driver for a piece of an expandable segment.
  bool driver_missed = false;  // An attach came too late to see every call of it.
  uint64_t free_bytes = 0;
  uint64_t untraced = 0;
  uint64_t shortfall = 0;

  // The program's working memory: PyTorch's tensors, or without PyTorch the asker's own blocks.
  std::string live_owner;
  uint64_t live = 0;
  CardRow library;  // The largest of the other owners.

  std::vector<Holding> tensors;           // With their roles.
  const ModelOutline* outline = nullptr;  // From a survey while the call waited.
  std::optional<TensorPile> pile;
  StepNeed need;                // If there is no pile.
  std::vector<Holder> objects;  // Streams or handles that are many enough to fill the card.
  uint64_t objects_bytes = 0;
  bool lacks_addresses = false;  // `ulimit -v` is what refused it.

  std::vector<Holding> strays;   // Contexts that belong on another card, the asker's included.
  std::vector<Holding> company;  // The job's other processes.
};

// Whether a process with `ulimit -v` was refused something that takes much address space.
bool MayLackAddresses(const Blame& blame, const Failure& failure);

const Cause& CauseOf(const GpuEvidence& evidence);

}  // namespace gputrace
