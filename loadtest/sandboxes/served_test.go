package sandboxes

import (
	"strings"
	"testing"
	"time"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/schemas"
)

var serversAndJava = []string{"bindfs", "default-jre-headless", "nfs-ganesha", "nfs-ganesha-mem", "python3"}

const (
	// The server keeps its files on the disk that is being saved.
	serveFUSE = `mkdir -p /backing /mnt; bindfs --read-rate=2M /backing /mnt`
	serveNFS  = `mkdir -p /mnt /run/ganesha; cat >/tmp/conf <<-END
		NFS_CORE_PARAM { Protocols = 4; Enable_RQUOTA = false; }
		NFSV4 { Graceless = true; }
		MEM { Inode_Size = 1048576; }
		EXPORT { Export_Id = 1; Path = /m; Pseudo = /m; Access_Type = RW; Squash = None; FSAL { Name = MEM; } }
		END
		ganesha.nfsd -f /tmp/conf -L /tmp/log
		until mount -i -t nfs4 -o vers=4.1,addr=127.0.0.1,noac 127.0.0.1:/m /mnt; do sleep 1; done`

	// keepBusy leaves two clients that always wait for the server. The second does so in the middle of a write to the disk.
	keepBusy = `head -c 500000 /dev/urandom >/mnt/data
		while :; do cat /mnt/data; date >/mnt/date; done >/dev/null &
		python3 -c 'while True:
	import mmap, time
	with open("/mnt/data") as data, open("copy", "wb", 0) as copy: copy.write(mmap.mmap(data.fileno(), 0, prot=mmap.PROT_READ))
	open("rounds", "a").write("."); time.sleep(0.2)' &
		until test -s rounds; do sleep 0.1; done`
)

func TestGuestIsSavedWhileItServesItselfFiles(t *testing.T) {
	image := debianWith(t, serversAndJava...)
	dev := rig.Dev(t, t.TempDir())
	for name, serve := range map[string]string{"fuse": serveFUSE, "nfs": serveNFS} {
		setUp := "set -e\n" + serve + "\n" + keepBusy + "\n"
		t.Run(name+" in a task", func(t *testing.T) {
			script := setUp + "for i in 1 2 3 4 5; do rekindle checkpoint $i; sleep 0.3; done; echo final >last"
			dev.CLI(t, "run", "--id", name, "--network", "none", "--retries", "0", image, "sh", "-c", script).OK(t)
			equal(t, dev.CLI(t, "cp", name+":/workspace/last", "-").OK(t), "final\n")
		})
		t.Run(name+" in a sandbox", func(t *testing.T) {
			dev.CLI(t, "sandbox", "create", "--id", name, "--network", "none", "--checkpoint-every", "1s", image).OK(t)
			b := open(t, dev, name)
			b.sh(setUp)
			goesOn := func(b box) {
				t.Helper()
				b.sh(`before=$(cat rounds); until [ "$(cat rounds)" != "$before" ]; do sleep 0.1; done`)
			}
			for range 5 {
				now := time.Now()
				rig.Eventually(t, "the files are saved", func() bool { return b.await(schemas.SandboxRunning).SavedAt.After(now) })
				goesOn(b)
			}
			goesOn(open(t, dev, strings.TrimSpace(dev.CLI(t, "sandbox", "fork", name).OK(t))))
			dev.CLI(t, "sandbox", "sleep", name).OK(t)
			equal(t, b.await(schemas.SandboxSleeping).Message, "it was put to sleep")
			goesOn(b)
			dev.CLI(t, "sandbox", "sleep", name).OK(t)
		})
	}
}
