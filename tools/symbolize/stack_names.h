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
#include "tools/symbolize/module_names.h"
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
  Site SiteAt(const Frame& frame) override;
  std::string ModuleOf(StackId stack) override {
    return modules_.Of(PythonFrames(table_.stacks[stack].python));
  }

  const ModuleNames& modules() const { return modules_; }

  // Leaves native frames unnamed, which spares reading their libraries.
  void DoWithoutSymbols() { with_symbols_ = false; }

  // The libraries that were needed and could not be read, as sentences.
  const std::vector<std::string>& gaps() const { return gaps_; }

 private:
  struct FunctionSort {
    bool users = false;
    // `python -c` is the user's own, except when multiprocessing starts its helpers that way.
    bool typed_in = false;
    bool starts_helper = false;
    bool packaged = false;
    bool imports = false;
    bool walks_model = false;
  };

  const FunctionSort& SortOf(uint32_t id);
  Frame PythonFrame(uint32_t id) const;
  std::vector<Frame> PythonFrames(uint32_t innermost) const;
  std::vector<Frame> NativeFrames(const FrameLink& link);
  void AppendMerged(const StackParts& parts, std::vector<Frame>& frames);
  const Library* Caller(uint32_t native) const;
  Site UsersNativeSite(uint32_t native);
  Site NativeSite(uint32_t native);

  const StackTable& table_;
  const SavedNames* saved_;
  bool with_symbols_ = true;
  absl::node_hash_map<StackId, Origin> origins_;
  absl::flat_hash_map<uint32_t, FunctionSort> sorts_;
  std::map<uint32_t, std::unique_ptr<ElfSymbols>> symbols_;
  SourceLines lines_{table_.sources, saved_};
  ModuleNames modules_{lines_};
  LibraryVersions versions_{saved_};
  std::vector<std::string> gaps_;
};

}  // namespace gputrace
