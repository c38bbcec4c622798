package manual

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rekindle-vm/rekindle/loadtest/internal/rig"
	"github.com/rekindle-vm/rekindle/runner/image/imagetest"
	"github.com/rekindle-vm/rekindle/runner/network"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// coveredElsewhere matches the blocks that install, start a daemon or run the research workload.
var coveredElsewhere = regexp.MustCompile(`^(make |rekindle (demo|dev)\n|rekindle run --id my-research )`)

// commands returns a page's blocks of shell, except those that other tests cover.
func commands(t *testing.T, page string) (blocks []string) {
	for _, match := range shellBlock.FindAllStringSubmatch(read(t, page), -1) {
		if !coveredElsewhere.MatchString(match[1]) {
			blocks = append(blocks, match[1])
		}
	}
	return blocks
}

// TestCommands runs each block as it is printed, with local stand-ins for the image and the web site.
func TestCommands(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "content of "+r.URL.Path+"\n") // The task fails if it gets none.
	}))
	t.Cleanup(site.Close)
	port := strconv.Itoa(int(netip.MustParseAddrPort(site.Listener.Addr().String()).Port()))
	dev := rig.QuickDev(t, t.TempDir(), "--allow-net", "127.0.0.1/32:"+port)
	local := strings.NewReplacer(
		" busybox", " oci:"+imagetest.Layout(t, rig.Busybox(t)),
		"https://example.com", "http://"+network.HostName+":"+port,
		"rekindle run ", "rekindle run --network 127.0.0.1/32:"+port+" ",
	)

	for page, outputs := range map[string][]string{
		"README.md": {
			"(?s)step 3, attempt 1\nstep 3, attempt 2\n.*oom.*\nstep 1, attempt 1\nstep 2, attempt 1\nstep 3, attempt 2\nstep 4, attempt 2\nstep 5, attempt 2\n$",
			"\nhello\n",
		},
		"docs/getting-started.md": {
			"(?s)^hello\n.*succeeded",
		},
		"docs/tasks.md": {
			"^count-sites\n2\n$",
			"^content of /data.bin\n$",
			"^content of /1\ncontent of /2\ncontent of /3\n$",
		},
	} {
		blocks := commands(t, page)
		if len(blocks) != len(outputs) {
			t.Fatalf("%s has %d blocks of commands, and this test knows %d", page, len(blocks), len(outputs))
		}
		for i, block := range blocks {
			t.Run(filepath.Base(page), func(t *testing.T) {
				t.Parallel()
				shell := exec.CommandContext(rig.Context(t), "sh", "-ec", local.Replace(block))
				shell.Dir = t.TempDir()
				shell.Env = append(os.Environ(), "REKINDLE_URL="+dev.URL, "PATH="+filepath.Dir(rig.Program(t))+":"+os.Getenv("PATH"))
				if got := rig.Capture(t, shell).OK(t); !regexp.MustCompile(outputs[i]).MatchString(got) {
					t.Errorf("%s\nprinted:\n%s\nwant a match of %q", block, got, outputs[i])
				}
			})
		}
	}
}
