// What the monitor learnt by looking at a process's Python objects: names, types, lengths and
// sizes.
#pragma once

#include "trace_format/records/fields.h"

namespace gputrace::format {

#define F GPUTRACE_FIELD

enum class Occasion : uint8_t {
  kGrowth,   // The process ran on meanwhile.
  kRefusal,  // A thread whose call was refused waited.
  kExit,     // The interpreter waited, before it freed anything.
};

// Begins a look. Its keepers and their shares follow.
struct Look {
  uint64_t pid = 0;
  uint64_t age = 0;  // How long before this record the ledger was read.
  Occasion occasion = Occasion::kGrowth;
  std::string_view gaps;  // What it could not see. This is a list: each item ends with a newline.
  GPUTRACE_RECORD(114, "look", F(pid) F(age) F(occasion) F(gaps))
};

// tools/ledger/keeper.h explains the fields. `length` and `bound` are one too high, and 0 if
// unknown.
struct Keeper {
  uint64_t pid = 0;
  uint64_t how = 0;
  std::string_view path;
  std::string_view type;
  std::string_view element_type;
  uint64_t length = 0;
  uint64_t bound = 0;
  std::string_view owner;
  uint64_t users = 0;
  uint64_t has_grad_fn = 0;
  std::string_view types_on_path;  // This and the next two are lists.
  std::string_view types_kept;
  std::string_view cycle;
  std::string_view frame_file;
  uint64_t frame_line = 0;
  std::string_view frame_function;
  std::string_view site_file;
  uint64_t site_line = 0;
  std::string_view site_function;
  Blob contents;  // Varints.
  GPUTRACE_RECORD(115, "keeper",
                  F(pid) F(how) F(path) F(type) F(element_type) F(length) F(bound) F(owner) F(users)
                      F(has_grad_fn) F(types_on_path) F(types_kept) F(cycle) F(frame_file)
                          F(frame_line) F(frame_function) F(site_file) F(site_line) F(site_function)
                              F(contents))
};

// What one line of the job held of one resource, in bytes or in number.
struct LineHeld {
  uint64_t pid = 0;
  std::string_view resource;
  std::string_view file;
  uint64_t line = 0;
  std::string_view library;  // That allocated it, if it is heap.
  uint64_t weight = 0;
  // Four varints for each keeper of a part: its index in this look, the part's weight, and how long
  // before the look the oldest and the newest of that part were acquired.
  Blob shares;
  GPUTRACE_RECORD(116, "line-held",
                  F(pid) F(resource) F(file) F(line) F(library) F(weight) F(shares))
};

// One line of a notebook's cell, which has no file to be quoted from. `text` is masked.
struct CellLine {
  std::string_view file;  // As its code objects name it.
  uint64_t cell = 0;
  uint64_t line = 0;
  std::string_view text;
  GPUTRACE_RECORD(117, "cell-line", F(file) F(cell) F(line) F(text))
};

// What a process's models and optimizers said of themselves `age` before. ModelOutline in
// tools/ledger/tensors.h explains the fields. `layers_done` is one too high, and 0 if unknown.
struct Survey {
  uint64_t pid = 0;
  uint64_t age = 0;
  // Three varints for each storage on a GPU: its address less the one before, its size, its role.
  Blob storages;
  uint64_t parameters = 0;
  uint64_t trained = 0;
  uint64_t item_size = 0;
  std::string_view optimizer;
  std::string_view family;
  uint64_t momentum = 0;
  uint64_t lean = 0;
  uint64_t layers = 0;
  uint64_t layer_parameters = 0;
  uint64_t layers_done = 0;
  uint64_t called_singly = 0;
  uint64_t layer_input = 0;
  uint64_t logits = 0;
  uint64_t batch = 0;
  GPUTRACE_RECORD(118, "survey",
                  F(pid) F(age) F(storages) F(parameters) F(trained) F(item_size) F(optimizer)
                      F(family) F(momentum) F(lean) F(layers) F(layer_parameters) F(layers_done)
                          F(called_singly) F(layer_input) F(logits) F(batch))
};

#undef F

using LookRecords = std::tuple<Look, Keeper, LineHeld, CellLine, Survey>;

}  // namespace gputrace::format
