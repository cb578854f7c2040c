#include "tools/ledger/survey.h"

#include <algorithm>

#include "tools/ledger/numbers.h"

namespace gputrace {

Survey Survey::Of(const format::Survey& record, Time now) {
  // Keeps the products of a damaged record in range.
  const auto size = [](uint64_t bytes) { return std::min(bytes, uint64_t{1} << 44); };
  const auto count = [](uint64_t number) { return std::min(number, uint64_t{1} << 16); };
  Survey survey = {.outline = {.time = Ago(now, record.age),
                               .parameters = size(record.parameters),
                               .trained = size(record.trained),
                               .item_size = count(record.item_size),
                               .optimizer = std::string(record.optimizer),
                               .family = std::string(record.family),
                               .momentum = record.momentum != 0,
                               .lean = record.lean != 0,
                               .layers = count(record.layers),
                               .layer_parameters = size(record.layer_parameters),
                               .layers_done = OneLess(count(record.layers_done)),
                               .called_singly = record.called_singly != 0,
                               .layer_input = size(record.layer_input),
                               .logits = size(record.logits),
                               .batch = size(record.batch)}};
  uint64_t address = 0;
  for (std::string_view rest = record.storages.bytes; !rest.empty();) {
    Storage& storage = survey.storages[address += TakeNumber(rest)];
    storage.size = TakeNumber(rest);
    storage.role = static_cast<TensorRole>(TakeNumber(rest) % kTensorRoles);
  }
  return survey;
}

void Survey::Write(uint64_t pid, Time now,
                   const std::function<void(const format::Survey&)>& write) const {
  std::string coded;
  uint64_t before = 0;
  for (const auto& [address, storage] : storages) {
    AppendNumber(coded, address - std::exchange(before, address));
    AppendNumber(coded, storage.size);
    AppendNumber(coded, static_cast<uint64_t>(storage.role));
  }
  const ModelOutline& of = outline;
  write({pid,
         static_cast<uint64_t>(now - of.time),
         {coded},
         of.parameters,
         of.trained,
         of.item_size,
         of.optimizer,
         of.family,
         of.momentum,
         of.lean,
         of.layers,
         of.layer_parameters,
         of.layers_done ? *of.layers_done + 1 : 0,
         of.called_singly,
         of.layer_input,
         of.logits,
         of.batch});
}

}  // namespace gputrace
