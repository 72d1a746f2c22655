"""Moves gpu-test's clock forward, so that a time limit expires when a test is ready for it.

A short limit may expire before a busy machine has started Python, and a long one has to be waited
for. So a test sets `LIMIT`, waits until its project hangs, and then skips that time.
"""

import os
import subprocess

# In seconds. It is under a minute, at which gpu-test announces a slow test.
LIMIT = 40

# The size of the file SKIPPED is the number of seconds that have been skipped.
SOURCE = """
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The processes that gpu-test starts keep the real clock. */
__attribute__((constructor)) static void leave_children_alone(void) { unsetenv("LD_PRELOAD"); }

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (syscall(SYS_clock_gettime, clock, time)) return -1;
    int earlier = errno;
    struct stat file;
    if (clock == CLOCK_MONOTONIC && !stat(SKIPPED, &file)) time->tv_sec += file.st_size;
    errno = earlier;
    return 0;
}

/* Wakes often, since the kernel knows nothing of the skipped time. */
int epoll_wait(int set, struct epoll_event *events, int room, int milliseconds) {
    return epoll_pwait(set, events, room, milliseconds > 50 ? 50 : milliseconds, NULL);
}
"""


class Clock:
    """The clock of the gpu-test that the project starts next."""

    def __init__(self, project):
        self._skipped = project.folder / "skipped-seconds"
        self._skipped.touch()
        library = project.folder / "libclock.so"
        command = ["cc", "-shared", "-fPIC", f'-DSKIPPED="{self._skipped}"', "-xc", "-"]
        subprocess.run([*command, "-o", library], input=SOURCE.encode(), check=True)
        project.env["LD_PRELOAD"] = str(library)

    def skip(self, seconds=LIMIT):
        """A test's own limit runs only once gpu-test knows of it: see `Project.wait_for_test`."""
        os.truncate(self._skipped, self._skipped.stat().st_size + seconds)


def run_until_timeout(project, test, *args):
    """Runs with a timeout that expires once `test` has created the file `hanging`."""
    clock = Clock(project)
    process = project.start(f"--timeout={LIMIT}", *args)
    project.wait_for("hanging")
    project.wait_for_test(test)
    clock.skip()
    return project.finish(process)
