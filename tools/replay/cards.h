// The GPUs of one host: who in the job is on each, and what NVML says of the rest.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/replay/saved/ledger.h"

namespace gputrace {

// A process's side of a card.
class CardTenant {
 public:
  virtual ~CardTenant() = default;
  virtual uint64_t Traced(CardId card) const = 0;
  virtual bool HasContext(CardId card) const = 0;
  virtual CardUser Describe(CardId card) const = 0;
};

class Cards {
 public:
  Cards(Ledger& ledger, const Time& now) : ledger_(ledger), now_(now) {}

  // Without a `uuid`, the ordinal has to do.
  CardId Find(const std::string& host, std::string_view uuid, uint64_t ordinal);
  void Join(CardId card, ProcessId process, const CardTenant& tenant);
  void Leave(CardId card, ProcessId process, uint64_t load);

  // The peak is that of driver memory and live tensors together. It is described as it ends, so
  // unload before a release.
  void Load(CardId card, uint64_t bytes) { states_[card].load += bytes; }
  void Unload(CardId card, uint64_t bytes);
  void NotePeak(CardId card);
  void ForgetPeaks();

  // The driver's own state has changed, so a reading that spans this moment fits neither side.
  void Touch(CardId card) { states_[card].touched = now_; }
  void NoteContext(CardId card) { states_[card].ever_had_context = true; }

  // Later readings may still improve it.
  [[gnu::noinline]] std::shared_ptr<CardScene> Describe(CardId card);

  void List(const format::GpuUser& record, std::optional<ProcessId> process);
  void Observe(const std::string& host, const format::GpuCard& record);

  void Transfer(Archive& a);

  std::function<void(const CacheEvent&)> observer;  // As in ReplayOptions.

 private:
  struct State {
    std::map<ProcessId, const CardTenant*> tenants;
    std::optional<CardReading> reading;
    std::vector<std::shared_ptr<CardScene>> awaiting;
    Time touched = -1;
    bool ever_had_context = false;
    bool before_is_final = false;
    uint64_t load = 0;
    uint64_t peak_load = 0;
    uint64_t peaks = 0;
  };

  struct Listed {
    format::GpuUser user;
    std::optional<ProcessId> process;
  };

  CardReading Read(CardId card, uint64_t used, const std::vector<Listed>& listed) const;

  Ledger& ledger_;
  const Time& now_;
  std::map<std::string, CardId> ids_;
  std::map<CardId, State> states_;
  std::vector<Listed> listed_;
};

}  // namespace gputrace
