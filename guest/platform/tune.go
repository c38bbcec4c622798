package platform

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// tune sets what Docker and a distribution's init would have set.
func tune() error {
	for _, setting := range [][2]string{
		{"/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"},
		{"/proc/sys/net/ipv4/ping_group_range", "0 2147483647"},
		{"/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1"},

		// These defaults scale with RAM, so a small VM gets those of a large host. What they
		// bound is charged to the task's cgroup, and the init dies if it cannot start a thread.
		// The limits on sockets' buffers stay, since they alone bound the init's.
		{"/proc/sys/kernel/threads-max", "65536"},
		{"/proc/sys/fs/file-max", "4194304"},
		{"/proc/sys/fs/epoll/max_user_watches", "4194304"},
		{"/proc/sys/fs/inotify/max_user_watches", "1048576"},
		{"/proc/sys/fs/fanotify/max_user_marks", "1048576"},
		{"/proc/sys/net/ipv4/tcp_max_syn_backlog", "4096"},
		{"/proc/sys/net/ipv4/tcp_max_orphans", "65536"},
		{"/proc/sys/net/ipv4/tcp_max_tw_buckets", "65536"},
		{"/proc/sys/user/max_cgroup_namespaces", "65536"},
		{"/proc/sys/user/max_ipc_namespaces", "65536"},
		{"/proc/sys/user/max_mnt_namespaces", "65536"},
		{"/proc/sys/user/max_net_namespaces", "65536"},
		{"/proc/sys/user/max_pid_namespaces", "65536"},
		{"/proc/sys/user/max_time_namespaces", "65536"},
		{"/proc/sys/user/max_user_namespaces", "65536"},
		{"/proc/sys/user/max_uts_namespaces", "65536"},

		// Distributions raise these, and databases and file watchers count on that.
		{"/proc/sys/kernel/pid_max", "4194304"},
		{"/proc/sys/vm/max_map_count", "1048576"},
		{"/proc/sys/fs/aio-max-nr", "1048576"},
		{"/proc/sys/fs/inotify/max_user_instances", "8192"},
		{"/proc/sys/net/unix/max_dgram_qlen", "512"},

		// Programs reserve address space as if on a big host. The cgroup is their limit.
		{"/proc/sys/vm/overcommit_memory", "1"},
		// It would wake an idle guest twice a second, to make room for huge pages that are turned off.
		{"/proc/sys/vm/compaction_proactiveness", "0"},
		// Before Linux 6.13, the multi-generational LRU kills a cgroup that is
		// full of dirty pages instead of writing them out.
		{"/sys/kernel/mm/lru_gen/enabled", "n"},
	} {
		// A kernel built without the feature needs no setting.
		if err := set(setting[0], setting[1]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// Commands inherit these.
	for resource, limit := range map[int]uint64{
		unix.RLIMIT_NOFILE:     1 << 20,
		unix.RLIMIT_NPROC:      unix.RLIM_INFINITY,
		unix.RLIMIT_SIGPENDING: 1 << 16,
	} {
		if err := unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
			return fmt.Errorf("set resource limit %d: %w", resource, err)
		}
	}
	return nil
}

// set writes to one of the kernel's own files.
func set(file, value string) error { return write(file, 0, value) }

// write does without an [os.File], whose poller and finalizer would cost more than the write.
func write(file string, flags int, text string) error {
	fd, err := unix.Open(file, flags|unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(text))
		err = errors.Join(err, unix.Close(fd))
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: file, Err: err}
	}
	return nil
}
