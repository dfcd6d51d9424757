/* Preloaded into a server, this gives it a machine of its own: a host name, a clock, a disk and a network identity.
 *
 * The machine is the nearest file named `machine` in or above the working folder, which machine.py changes while the
 * server runs. With no such file the process is left alone.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* As `Settings` in machine.py. */
static volatile struct {
    int64_t number, clock_offset_ms, sync_delay_ms, sync_gap_ms, archive_error, archive_stalls, kill_at;
} *machine;

/* As `STEPS` in machine.py. */
enum step { CLAIMED = 1, HALF_WRITTEN, SYNCED, BEING_SWAPPED, ABOUT_TO_BE_READ, BEING_RETURNED, FREED };

static char synced_path[PATH_MAX + sizeof "/synced"];
static int (*real_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void find_machine(void) {
    char folder[PATH_MAX], path[PATH_MAX + sizeof "/machine"];
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    if (!getcwd(folder, sizeof folder)) return;
    for (char *slash; (slash = strrchr(folder, '/')); *slash = 0) {
        snprintf(path, sizeof path, "%s/machine", folder);
        int file = open(path, O_RDONLY);
        if (file < 0) continue;
        machine = mmap(NULL, sizeof *machine, PROT_READ, MAP_SHARED, file, 0);
        if (machine == MAP_FAILED) abort();
        close(file);
        snprintf(synced_path, sizeof synced_path, "%s/synced", folder);
        return;
    }
}

int gethostname(char *name, size_t size) {
    snprintf(name, size, "machine%d", machine ? (int)machine->number : 0);
    return 0;
}

/* All machines share the loopback address, so network.py tells their connections apart by this mark. */
int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t size) {
    if (machine) {
        int mark = machine->number;
        if (setsockopt(socket, SOL_SOCKET, SO_MARK, &mark, sizeof mark)) abort();
    }
    return syscall(SYS_connect, socket, address, size);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    /* Redis's allocator asks for the time before any constructor has run. */
    int failed = real_clock_gettime ? real_clock_gettime(clock, now) : syscall(SYS_clock_gettime, clock, now);
    if (!failed && machine && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) {
        int64_t ns = now->tv_sec * 1000000000LL + now->tv_nsec + machine->clock_offset_ms * 1000000;
        *now = (struct timespec){ns / 1000000000, ns % 1000000000};
    }
    return failed;
}

int gettimeofday(struct timeval *result, void *zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *result = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    if (zone) memset(zone, 0, sizeof(struct timezone));
    return 0;
}

time_t time(time_t *result) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return result ? *result = now.tv_sec : now.tv_sec;
}

static int64_t monotonic_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static int ends_with(const char *path, const char *end) {
    size_t length = strlen(path), own = strlen(end);
    return length >= own && !strcmp(path + length - own, end);
}

static void *die_soon(void *unused) {
    /* So that some kills come before Redis has the script that follows, and some after. */
    usleep(monotonic_ms() % 16 * 250);
    kill(getpid(), SIGKILL);
    return unused;
}

static void reach(enum step step) {
    pthread_t thread;
    if (machine->kill_at != step) return;
    if (step != BEING_SWAPPED && step != BEING_RETURNED) kill(getpid(), SIGKILL);
    if (pthread_create(&thread, NULL, die_soon, NULL) || pthread_detach(thread)) abort();
}

/* Returns whether the call is to fail. */
static int use_archive(const char *path, enum step step) {
    if (!machine || !ends_with(path, ".seg")) return 0;
    while (machine->archive_stalls) usleep(10000);
    reach(step);
    if (step == ABOUT_TO_BE_READ) reach(BEING_RETURNED);
    int error = machine->archive_error;
    if (error) errno = error;
    return error;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, int) : 0;
    va_end(rest);
    if (use_archive(path, flags & O_CREAT ? CLAIMED : ABOUT_TO_BE_READ)) return -1;
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_LARGEFILE, mode);
}

int unlink(const char *path) { return use_archive(path, FREED) ? -1 : syscall(SYS_unlinkat, AT_FDCWD, path, 0); }

static int path_ends_with(int file, const char *end) {
    char link[32], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && ends_with(path, end);
}

/* Once the sync is over, and not before, write down how much of the file a power cut would spare. That record is all
 * that a simulated cut goes by, so the real disk, which every server shares, is spared the work.
 */
static int sync_file(long call, int file) {
    static int64_t last_delayed;
    struct stat before;
    if (!machine || fstat(file, &before) || !S_ISREG(before.st_mode)) return syscall(call, file);
    int64_t delay = machine->sync_delay_ms;
    if (delay && monotonic_ms() - last_delayed >= machine->sync_gap_ms) {
        usleep(delay * 1000);
        last_delayed = monotonic_ms();
    }
    uint64_t record[] = {before.st_ino, before.st_size};
    int synced = open(synced_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (write(synced, record, sizeof record) != sizeof record) abort();
    return close(synced);
}

/* A segment is synced, then its folder, and last the archive's. */
int fsync(int file) {
    int is_armed = machine && machine->kill_at, is_segment = is_armed && path_ends_with(file, ".seg");
    if (is_segment && machine->kill_at == HALF_WRITTEN && !ftruncate(file, lseek(file, 0, SEEK_CUR) / 2)) {
        reach(HALF_WRITTEN);
    }
    int failed = sync_file(SYS_fsync, file);
    if (is_segment) reach(SYNCED);
    if (is_armed && path_ends_with(file, "/archive")) reach(BEING_SWAPPED);
    return failed;
}

int fdatasync(int file) { return sync_file(SYS_fdatasync, file); }
