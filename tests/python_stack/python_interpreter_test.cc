// Interpreters and states that cannot be installed or produced at will, laid out in memory.
#include "interpose/stack/python_interpreter.h"

#include <sys/mman.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>

#include "cpython/layouts.h"
#include "interpose/stack/python_frames.h"
#include "tests/catch.h"

namespace gputrace::interpose {
namespace {

struct Memory {
  template <typename T>
  void Set(size_t offset, T value) {
    std::memcpy(&bytes[offset], &value, sizeof value);
  }
  alignas(16) std::array<char, 1024> bytes = {};
};

class FakePython {
 public:
  // Laid out as the given supported minor version, whatever `version` claims.
  FakePython(uint32_t minor, unsigned long version)
      : layout(*FindPythonLayout(minor, false)), version_(version) {
    current_ = this;
    symbols = {{"Py_GetVersion", reinterpret_cast<void*>(+[] { return current_->version_text; })},
               {"PyGILState_GetThisThreadState",
                reinterpret_cast<void*>(+[] { return &current_->thread; })},
               {"_Py_IsFinalizing", reinterpret_cast<void*>(+[] {
                  return int{--current_->checks_before_finalizing < 0};
                })},
               {"_PyEval_EvalFrameDefault", this},
               {"PyCode_Type", &code_type},
               {"PyType_Type", &type_type},
               {"_PyRuntime", &published}};
    if (minor >= 11) symbols["Py_Version"] = &version_;
    code_type.Set(layout.object.type, &type_type);
    code_type.Set<size_t>(layout.object.type_basic_size, layout.code.basic_size);
    if (minor >= 13) Publish();
  }
  ~FakePython() { ForgetPython(); }

  static PythonRuntime Find() {
    return FindPython([](const char* name) { return current_->symbols[name]; });
  }

  const PythonLayout& layout;
  std::map<std::string, void*> symbols;
  const char* version_text = "";
  int checks_before_finalizing = 1000;
  Memory code_type, type_type, published, thread;

 private:
  void Publish() {
    std::memcpy(published.bytes.data(), "xdebugpy", 8);
    published.Set(kPublishedVersion, version_);
    const PythonPublishedLayout& at = layout.published;
    const std::map<size_t, uint64_t> offsets = {{at.thread_frame, layout.thread.frame},
                                                {at.frame_previous, layout.frame.previous},
                                                {at.frame_code, layout.frame.code},
                                                {at.frame_instruction, layout.frame.instruction},
                                                {at.frame_owner, layout.frame.owner},
                                                {at.code_file, layout.code.file},
                                                {at.code_function, layout.code.function},
                                                {at.code_line_table, layout.code.line_table},
                                                {at.code_first_line, layout.code.first_line},
                                                {at.code_bytecode, layout.code.bytecode},
                                                {at.bytes_data, layout.object.bytes_data},
                                                {at.str_state, layout.str.state},
                                                {at.str_ascii_data, layout.str.ascii_data}};
    for (const auto& [where, offset] : offsets) published.Set(where, offset);
  }

  static inline FakePython* current_;
  unsigned long version_;
};

size_t Walk() {
  PythonFrame frames[8];
  return WalkPython(frames);
}

TEST_CASE("an interpreter is found once loaded, and kept until forgotten") {
  FakePython python(12, 0x030c01f0);
  const auto loaded = python.symbols;
  python.symbols = {{"PyPy_GetVersion", &python}};
  CHECK(python.Find().support == PythonSupport::kAbsent);
  python.symbols = loaded;
  CHECK(python.Find().support == PythonSupport::kSupported);
  python.symbols.clear();
  CHECK(python.Find().version == 0x030c01f0);
  ForgetPython();
  CHECK(python.Find().support == PythonSupport::kAbsent);
}

TEST_CASE("before 3.11 the version comes from its text") {
  struct Row {
    const char* text;
    uint32_t version;
    bool supported;
  };
  const Row row =
      GENERATE(Row{"3.10.12 (main", 0x030a0cf0, true}, Row{"3.9.2+ (", 0x030902f0, true},
               Row{"3.9.0rc2 (", 0x030900c2, true}, Row{"3.9.0b5 (", 0x030900b5, false},
               Row{"3.10.0a7+ (", 0x030a00a7, false}, Row{"3.7.16 ", 0x030710f0, false},
               Row{"2.8.0 ", 0x020800f0, false}, Row{"", 0xf0, false});
  FakePython python(9, 0);
  python.version_text = row.text;
  CHECK(python.Find().version == row.version);
  CHECK(python.Find().support ==
        (row.supported ? PythonSupport::kSupported : PythonSupport::kUnknownVersion));
}

TEST_CASE("later versions and previews are refused") {
  const uint32_t version = GENERATE(0x030f00f0, 0x040e00f0, 0x030e00a1, 0x030e00b4);
  FakePython python(14, version);
  CHECK(python.Find().support == PythonSupport::kUnknownVersion);
  CHECK(python.Find().version == version);
}

TEST_CASE("a build that differs from its version's layout is refused") {
  FakePython python(14, 0x030e02f0);
  const PythonLayout& layout = python.layout;
  REQUIRE(python.Find().support == PythonSupport::kSupported);
  ForgetPython();

  SECTION("longer object headers") { python.code_type.Set(layout.object.type, nullptr); }
  SECTION("larger code objects") { python.code_type.Set(layout.object.type_basic_size, 999); }
  SECTION("handles in frames") { python.symbols["_Py_stackref_get_object"] = &python; }
  SECTION("a missing function") { python.symbols.erase("_Py_IsFinalizing"); }
  SECTION("no published offsets") { python.published.Set(0, 0); }
  SECTION("another version's offsets") { python.published.Set(kPublishedVersion, 0x030d00f0); }
  SECTION("a moved code field") { python.published.Set(layout.published.code_file, 104); }
  SECTION("an absurd offset") { python.published.Set(layout.published.frame_owner, 0x10008); }

  CHECK(python.Find().support == PythonSupport::kUnknownVersion);
  python.thread.bytes.fill(0x10);
  CHECK(Walk() == 0);
}

TEST_CASE("a walk follows published offsets and stops at what is no frame") {
  FakePython python(13, 0x030d05f0);
  const PythonLayout& layout = python.layout;
  const size_t moved = layout.thread.frame + 8;
  python.published.Set(layout.published.thread_frame, moved);
  REQUIRE(python.Find().support == PythonSupport::kSupported);

  Memory code, frame, marker;
  code.Set(layout.object.type, &python.code_type);
  code.Set(layout.code.serial, 1);
  frame.Set(layout.frame.code, &code);
  frame.Set(layout.frame.instruction, &code.bytes[layout.code.bytecode]);
  python.thread.Set(moved, &frame);
  REQUIRE(Walk() == 1);

  void* unreadable = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(unreadable != MAP_FAILED);
  size_t expected = 0;
  SECTION("an unreadable frame") { python.thread.Set(moved, unreadable); }
  SECTION("unreadable code") { frame.Set(layout.frame.code, unreadable); }
  SECTION("an object that is not code") { code.Set(layout.object.type, &python.type_type); }
  SECTION("finalisation") {
    python.checks_before_finalizing = 0;
    CHECK(PythonFinalizing());
    CHECK(DescribeCode(unreadable, {}).file.empty());
  }
  SECTION("finalisation that begins as the thread is read") { python.checks_before_finalizing = 1; }
  SECTION("an unreadable caller") {
    frame.Set(layout.frame.previous, unreadable);
    expected = 1;
  }
  SECTION("a cycle of markers") {
    marker.Set(layout.frame.owner, kFrameOwnedByEvaluator);
    marker.Set(layout.frame.previous, &marker);
    frame.Set(layout.frame.previous, &marker);
    expected = 1;
  }
  CHECK(Walk() == expected);
  munmap(unreadable, 4096);
}

}  // namespace
}  // namespace gputrace::interpose
