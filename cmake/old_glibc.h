// Included before every file of a portable build: the names that glibc 2.17's headers lack.
#pragma once

#define SYS_close_range __NR_close_range
#define SYS_openat2 __NR_openat2
#define SYS_pidfd_getfd __NR_pidfd_getfd

#define BUS_MCEERR_AO 5
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#define MADV_WIPEONFORK 18
#define NT_PRFPREG 2
#define PTRACE_EVENT_STOP 128
