// The benchmark's workloads. They time themselves, in a file that all of them map.
//
//   work run BOARD CODE      notes the gap since the last run's exit, and exits with CODE
//   work idle BOARD          notes that it has started, and sleeps
//   work flood BOARD LINES   writes that many 100-byte lines, then END, and sleeps
//   work many COUNT COMMAND...   starts that many with a bare vfork and exec, and sleeps
//   work floor COMMAND...    a bare vfork, exec and wait loop

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { GAPS = 4096, LINE = 100, LINES_A_WRITE = 640 };

// Times are nanoseconds of CLOCK_MONOTONIC.
struct board {
    _Atomic long starts, last_start, last_exit;
    long gaps[GAPS];
};

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void put(const char *bytes, long length) {
    for (long written; length > 0; bytes += written, length -= written)
        if ((written = write(1, bytes, length)) < 0) _exit(1);
}

static void flood(long count) {
    static char lines[LINES_A_WRITE * LINE];
    memset(lines, 'x', sizeof lines);
    for (int line = 1; line <= LINES_A_WRITE; line++) lines[line * LINE - 1] = '\n';
    for (; count > 0; count -= LINES_A_WRITE) put(lines, (count < LINES_A_WRITE ? count : LINES_A_WRITE) * LINE);
    put("END\n", 4);
}

int main(int argc, char **argv) {
    long started = now();
    if (argc < 3) return 2;
    while (!strcmp(argv[1], "floor")) {
        if (vfork() == 0) _exit(execv(argv[2], argv + 2));
        wait(NULL);
    }
    if (!strcmp(argv[1], "many")) {
        for (long left = atol(argv[2]); left > 0; left--)
            if (vfork() == 0) _exit(execv(argv[3], argv + 3));
        for (;;) pause();
    }

    struct board *board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[2], O_RDWR), 0);
    if (board == MAP_FAILED) return 2;
    board->last_start = started;
    long earlier = board->starts++;
    if (!strcmp(argv[1], "run")) {
        if (earlier) board->gaps[(earlier - 1) % GAPS] = started - board->last_exit;
        board->last_exit = now();
        return atoi(argv[3]);
    }
    if (!strcmp(argv[1], "flood")) flood(atol(argv[3]));
    for (;;) pause();
}
