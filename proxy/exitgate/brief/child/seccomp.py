"""Leaves a process the system calls that computing and importing need, and no other."""

import errno
import os

from exitgate import kernel
from exitgate.kernel import ALLOW, ARGUMENTS, JUMP_IF_BITS, JUMP_IF_EQUAL, LOAD, RETURN

# Each call's number on x86-64 and on AArch64.
ALLOWED = {
    "read": (0, 63),
    "write": (1, 64),
    "close": (3, 57),
    "stat": (4, None),
    "fstat": (5, 80),
    "lstat": (6, None),
    "lseek": (8, 62),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "munmap": (11, 215),
    "brk": (12, 214),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "pread64": (17, 67),
    "sched_yield": (24, 124),
    "mremap": (25, 216),
    "madvise": (28, 233),
    "getpid": (39, 172),
    "exit": (60, 93),
    "getcwd": (79, 17),
    "gettimeofday": (96, 169),
    "gettid": (186, 178),
    "futex": (202, 98),
    "getdents64": (217, 61),
    "restart_syscall": (219, 128),
    "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115),
    "exit_group": (231, 94),
    "newfstatat": (262, 79),
    "getrandom": (318, 278),
    "statx": (332, 291),
}
OPEN_TO_WRITE = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# These are allowed unless one argument has one of some bits: the numbers, the argument, the bits.
RESTRICTED = {
    "open": ((2, None), 1, OPEN_TO_WRITE),
    "openat": ((257, 56), 2, OPEN_TO_WRITE),
    "fcntl": ((72, 25), 1, 0xFFFF_FFFC),  # leaves F_DUPFD, F_GETFD, F_SETFD and F_GETFL
}
REFUSE = kernel.FAIL_WITH | errno.EACCES  # the error after which CPython tries fcntl in place of ioctl


def install() -> None:
    """Filter this process for good, or raise `OSError`. It must have given up new privileges."""
    kernel.filter_calls(_program(kernel.call_column()))


def _program(column: int) -> list[kernel.Step]:
    allow, refuse = (RETURN, 0, 0, ALLOW), (RETURN, 0, 0, REFUSE)
    steps = []
    for numbers in ALLOWED.values():
        if (number := numbers[column]) is not None:
            steps += [(JUMP_IF_EQUAL, 0, 1, number), allow]
    for numbers, argument, bits in RESTRICTED.values():
        if (number := numbers[column]) is not None:
            steps += [(JUMP_IF_EQUAL, 0, 4, number), (LOAD, 0, 0, ARGUMENTS + 8 * argument)]
            steps += [(JUMP_IF_BITS, 0, 1, bits), refuse, allow]
    return [*steps, refuse]
