// Weighs the evidence on a card that refused a request. docs/gpu.md gives the rules in words.
#pragma once

#include <string>
#include <vector>

#include "tools/diagnose/gpu/card_table.h"

namespace gputrace {

struct GpuEvidence {
  // The failure's scene must have a card.
  GpuEvidence(const Blame& blame, const Failure& failure);

  bool for_tensor() const;
  // PyTorch's allocator was refused, emptied its cache, and went on.
  bool flushed() const;
  const std::vector<Holding>& crowd() const { return strays.empty() ? company : strays; }
  uint64_t pinned_idle() const { return user.idle - user.releasable - user.captured; }
  uint64_t unused() const { return user.releasable + user.captured + user.pool_idle; }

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

  std::vector<Holding> strays;   // Contexts that belong on another card, the asker's included.
  std::vector<Holding> company;  // The job's other processes.
};

const Cause& CauseOf(const GpuEvidence& evidence);

}  // namespace gputrace
