// The least that a tracer without privilege must do for each call: polling COMMAND...
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    int status;
    pid_t child = fork();
    if (!child) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execvp(words[1], words + 1);
        return 127;
    }
    waitpid(child, &status, 0);
    ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD);
    while (WIFSTOPPED(status)) {
        char call[88];
        ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, call);
        ptrace(PTRACE_SYSCALL, child, 0, 0);
        while (!waitpid(child, &status, WNOHANG)) continue;
    }
    return WEXITSTATUS(status);
}
