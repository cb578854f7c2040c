// Gives stacks their names, from the files that the job used. They are read only when asked for.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "tools/ledger/stack_source.h"
#include "tools/symbolize/elf_symbols.h"
#include "tools/symbolize/library_version.h"
#include "tools/symbolize/saved_names.h"
#include "tools/symbolize/source_lines.h"

namespace gputrace {

class StackNames : public StackSource {
 public:
  explicit StackNames(const StackTable& table, const SavedNames* saved = nullptr)
      : table_(table), saved_(saved) {}

  const Origin& OriginOf(StackId stack) override;
  std::vector<Frame> FramesOf(StackId stack) override;
  NativeCall NativeCallOf(StackId stack) override;
  std::string SourceLine(const Frame& frame) override { return lines_.Of(frame).text; }

  // The libraries that were needed and could not be read, as sentences.
  const std::vector<std::string>& gaps() const { return gaps_; }

 private:
  std::vector<Frame> PythonFrames(uint32_t innermost) const;
  std::vector<Frame> NativeFrames(const FrameLink& link);
  void AppendMerged(const StackParts& parts, std::vector<Frame>& frames);
  const Library* Caller(uint32_t native) const;
  Site UsersSite(const Frame& frame);
  Site UsersNativeSite(uint32_t native);
  Site LibrarySite(const std::vector<Frame>& python, uint32_t native);

  const StackTable& table_;
  const SavedNames* saved_;
  absl::node_hash_map<StackId, Origin> origins_;
  std::map<uint32_t, std::unique_ptr<ElfSymbols>> symbols_;
  SourceLines lines_{table_.sources, saved_};
  LibraryVersions versions_{saved_};
  std::vector<std::string> gaps_;
};

}  // namespace gputrace
