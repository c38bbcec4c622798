package agent

import "golang.org/x/sys/unix"

const sysSelect, sysPoll, sysEpollWait = unix.SYS_SELECT, unix.SYS_POLL, unix.SYS_EPOLL_WAIT
