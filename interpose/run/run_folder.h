// Where this run's files go.
#pragma once

#include <string_view>

#include "interpose/run/environment.h"
#include "interpose/system/files.h"
#include "trace_format/layout.h"

namespace gputrace::interpose {

// The library's `System`, for the code in trace_format/ that it shares with the command.
struct SystemCalls {
  static long Call(long number, auto... arguments) { return Sys(number, arguments...); }
  static std::string_view Setting(const char* variable) { return interpose::Setting(variable); }
};

// Chooses the folder and creates it, private to its owner. Returns 0 or -errno.
long PrepareRunFolder(const format::FileHeader& header);

// A later run of the same name moves this one's files aside. These bring RunFolder() up to date,
// and the path of a `file` in LogFolder(). One thread at a time may call them.
void FollowRun();
void FollowRun(Path& file);

// What GPUTRACE_SEAT must become for children. Empty if it is right as it is.
std::string_view NewSeat();

// What goes before LogFolder in GPUTRACE_SPOOLED. Empty without a spool.
std::string_view SpoolKey();

// For an attach, whose command has made the folder.
void UseRunFolder(std::string_view absolute);

// RunFolder() is RunsFolder()/RunName() until it is moved aside: absolute, and followed by a NUL.
std::string_view RunFolder();
std::string_view RunsFolder();
std::string_view RunName();

// Whether the run's name was made up here, and not found in the environment.
bool RunNameIsNew();

// Where this place's files are written: in its spool if it has one, else in RunFolder(). Absolute,
// and followed by a NUL.
std::string_view LogFolder();

// For when LogFolder() has gone, as it may before a forked child first runs. False if it is no
// spool, or nothing can take its place.
bool ReplaceLostSpool();

}  // namespace gputrace::interpose
