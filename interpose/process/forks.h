#pragma once

namespace gputrace::interpose {

// The fork handlers. Hooks call them around the ways of forking that run no handlers.
void BeforeFork();
void AfterFork();

// For the library's constructor.
void InstallForkHandlers();
bool HasForkHandlers();

}  // namespace gputrace::interpose
