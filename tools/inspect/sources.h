// The user's source text: files, and the cells of a notebook.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/inspect/objects.h"
#include "tools/inspect/roots.h"

namespace gputrace::inspect {

struct Source {
  struct Block {
    std::string name;
    bool is_class = false;
    uint32_t first = 0;  // Lines, from 1.
    uint32_t last = 0;
    int outer = -1;
  };
  struct Line {
    std::string code;  // Without indentation, comment, and the insides of strings.
    int block = -1;    // The innermost function or class.
  };

  // As Python qualifies it.
  std::string FunctionAt(uint32_t line) const;

  std::string file;
  std::string module;
  std::vector<Line> lines;
  std::vector<Block> blocks;
};

Source ParseSource(const std::string& text);

class Sources {
 public:
  using ReadFile = std::function<std::string(const std::string&)>;

  Sources(ObjectReader& reader, const Roots& roots, ReadFile read);

  std::optional<Cell> CellOf(std::string_view file);
  // It has no lines if it cannot be read.
  const Source& Of(const std::string& file);
  // Empty if there are too many to read.
  std::vector<const Source*> OfUser();

 private:
  // By file name.
  const std::map<std::string, uint32_t, std::less<>>& CellNumbers();
  Address CachedLines() const;

  ObjectReader* reader_;
  const Roots* roots_;
  ReadFile read_;
  std::optional<std::map<std::string, uint32_t, std::less<>>> cell_numbers_;
  std::map<std::string, Source> sources_;
  uint64_t bytes_ = 0;
  std::optional<Deadline::Clock::time_point> grace_;
};

}  // namespace gputrace::inspect
