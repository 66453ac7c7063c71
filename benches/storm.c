// A load that does one cheap thing very often: storm MODE COUNT [THREADS].
// Each thread does it COUNT times.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const modes[] = {"getppid", "open", "free", "pton", "fork", "call", "denied"};
enum { GETPPID, OPEN, FREE, PTON, FORK, CALL, DENIED, MODES };

static int mode;
static long count;

// It starts with a push, which the kernel emulates, so a probe on it costs the least that one can.
__attribute__((noipa, optimize("O0"))) void probed(long number) {}

static void *work(void *result) {
    for (long done = 0; done < count; done++) {
        struct in6_addr address;
        void *volatile block;
        switch (mode) {
        case GETPPID: syscall(SYS_getppid); break;
        case OPEN: close(open("/dev/null", O_RDONLY | O_CLOEXEC)); break;
        case FREE: block = malloc(32), free(block); break;
        case PTON: inet_pton(AF_INET6, "::1", &address); break;
        case FORK: fork() ? (void)wait(NULL) : _exit(0); break;
        case CALL: probed(done); break;
        case DENIED: open("/etc/passwd", O_WRONLY); break;
        }
    }
    return result;
}

int main(int argc, char **argv) {
    while (argc > 2 && mode < MODES && strcmp(argv[1], modes[mode]) != 0) mode++;
    int threads = argc > 3 ? atoi(argv[3]) : 1;
    if (argc < 3 || mode == MODES || threads < 1 || threads > 10000) {
        fputs("usage: storm getppid|open|free|pton|fork|call|denied COUNT [THREADS]\n", stderr);
        return 2;
    }
    if (mode == DENIED && geteuid() == 0 && setuid(65534) != 0) return 1;
    count = atol(argv[2]);
    pthread_t others[threads];
    for (int i = 1; i < threads; i++)
        if (pthread_create(&others[i], NULL, work, NULL) != 0) return 1;
    work(NULL);
    for (int i = 1; i < threads; i++) pthread_join(others[i], NULL);
    return 0;
}
