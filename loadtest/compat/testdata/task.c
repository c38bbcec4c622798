// The only program in the fixtures' image. It has no C library, so that they stay small.
//
// On a first attempt it writes a note, deletes a file of the image, and checkpoints.
// Then it exits if it has an argument, and otherwise spoils the note and waits.
// Resumed, it prints its state and its note.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

static long sys(long number, long a, long b, long c) {
	__asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
	return number;
}

#define PUT(fd, text) sys(SYS_write, fd, (long)text, sizeof text - 1)

static char buffer[256];

static int show(const char *path) {
	long n = sys(SYS_read, sys(SYS_open, (long)path, O_RDONLY, 0), (long)buffer, sizeof buffer);
	return n > 0 && sys(SYS_write, 1, (long)buffer, n) == n;
}

static void checkpoint(void) {
	static struct sockaddr_un api = {AF_UNIX, "/run/rekindle/api.sock"};
	long fd = sys(SYS_socket, AF_UNIX, SOCK_STREAM, 0);
	sys(SYS_connect, fd, (long)&api, sizeof api);
	PUT(fd, "PUT /checkpoint HTTP/1.1\r\nHost: rekindle\r\nContent-Length: 7\r\n\r\nstep 1\n");
	sys(SYS_read, fd, (long)buffer, sizeof buffer);
}

static void first_attempt(long argc) {
	long note = sys(SYS_open, (long)"note", O_WRONLY | O_CREAT, 0644);
	PUT(note, "saved note\n");
	sys(SYS_unlink, (long)"/deleted", 0, 0);
	checkpoint();
	if (argc == 1) {
		PUT(note, "unsaved\n");
		PUT(1, "waiting\n");
		sys(SYS_pause, 0, 0, 0);
	}
	PUT(1, "finished\n");
}

void run(long argc) {
	if (show("/run/rekindle/state"))
		show("note");
	else
		first_attempt(argc);
	show("/deleted");
	sys(SYS_exit, 0, 0, 0);
}

__asm__(".globl _start\n_start: mov (%rsp), %rdi\ncall run");
