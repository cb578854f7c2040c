// This process's side of its place's size budget. Callers hold a MappedAccess, but for WaitForRoom.
#pragma once

#include <cstdint>

#include "trace_format/layout.h"

namespace gputrace::interpose {

// Reads the setting, and takes a file and its first page from the budget. If there is no room it
// says why, also on stderr. For a process that may open fds, once it has joined the control page.
format::Stop AwaitRoomToStart(const format::FileHeader& header);

// How much a file should grow by at most, so that many files leave room for each other.
uint64_t LargestStep();

// Counts disk space that is about to be taken. False if there is no room for it. One thread at a
// time may call it.
bool TakeFromBudget(uint64_t bytes);
void ReturnToBudget(uint64_t bytes);

// Whether a fold may make room soon, and the process has not waited too much already.
bool RoomMayCome();
// Sleeps for a moment. Hold no lock.
void WaitForRoom();

// Why there is no room, for good. It also says so on stderr.
format::Stop GiveUpOnBudget();

// True for the first process of the place that finds no room to start in.
bool FirstToBeTurnedAway();

}  // namespace gputrace::interpose
