// Quotes lines of the job's source files, masked, and only from a file that is still what ran.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/ledger/saved_names.h"
#include "tools/ledger/stack_source.h"

namespace gputrace {

std::vector<std::string> MaskedLines(const std::string& text, const std::string& file);

class SourceLines {
 public:
  // `saved` may be null.
  SourceLines(const SourceEvidence& evidence, const SavedNames* saved)
      : evidence_(evidence), saved_(saved) {}

  Quote Of(const Frame& frame);

 private:
  struct Source {
    Withheld withheld = Withheld::kNo;
    std::vector<std::string> lines;
  };

  Source Read(const Frame& frame) const;

  const SourceEvidence& evidence_;
  const SavedNames* saved_;
  std::map<std::pair<std::string, std::string>, Source> sources_;  // By file and module.
};

}  // namespace gputrace
