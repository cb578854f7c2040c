// Names the PyTorch module that a stack is in, as named_modules() would, from the source of the
// lines that call each:
//
//     outputs = self.model(...)                    model
//     for layer in self.layers: x = layer(x)       model.layers.*
//     x = self.self_attn(x)                        model.layers.*.self_attn
//
// A module whose name no line gives goes by its class: model.layers.*.<Attention>.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tools/symbolize/source_lines.h"

namespace gputrace {

class ModuleNames {
 public:
  explicit ModuleNames(SourceLines& lines) : lines_(lines) {}

  // `frames` are Python's, innermost first. Empty if they are in no module.
  std::string Of(const std::vector<Frame>& frames);

  // The lines that the names so far rest on, by file.
  const std::set<std::pair<std::string, uint32_t>>& sources() const { return sources_; }

 private:
  std::string CalledAt(const Frame& frame, const std::string& type);
  std::vector<std::string> CalleesAt(const Frame& frame);
  // The nearest such line before the frame's, or nothing.
  std::string Before(const Frame& frame, uint32_t reach, auto wanted);

  SourceLines& lines_;
  std::set<std::pair<std::string, uint32_t>> sources_;
  std::map<std::tuple<std::string, uint32_t, std::string>, std::string> called_;
};

}  // namespace gputrace
