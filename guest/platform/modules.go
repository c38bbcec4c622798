package platform

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rekindle-vm/rekindle/guest/internal/mount"
)

// bootModules is the initramfs's folder of the modules that every guest needs.
const bootModules = "/modules"

// ModprobeName is the name under which the kernel runs the init's program for [Modprobe].
const ModprobeName = "modprobe"

func loadBootModules() error {
	files, err := filepath.Glob(bootModules + "/*.ko")
	if err != nil {
		return err
	}
	for _, file := range files {
		// One initramfs serves all monitors, so some modules find no device.
		_, name, _ := strings.Cut(moduleName(file), "_") // after its number
		if err := loadModule(name, file); err != nil {
			log.Print(err)
		}
	}
	// The initramfs is memory.
	return os.RemoveAll(bootModules)
}

// releaseModules is where the other modules are, in the initramfs as on any host.
//
// They stay in memory so that a snapshot has those of its own kernel, wherever and
// however much later it is restored. Clones share those pages with their template.
func releaseModules() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only for a bad address.
	return "/lib/modules/" + unix.ByteSliceToString(name.Release[:])
}

// offerModules has the kernel ask Modprobe for the modules that it lacks. It returns
// a path by which root finds them, from any process and after the change of root.
func offerModules() (string, error) {
	pinned, err := mount.Pin(releaseModules())
	if err != nil {
		return "", err
	}
	dir := strings.Replace(pinned, "self", "1", 1)
	program := dir + "/" + ModprobeName
	return dir, errors.Join(os.Link("/init", program), set("/proc/sys/kernel/modprobe", program))
}

// Modprobe loads what the kernel has asked for, by name or by alias, from a folder that depmod has indexed.
func Modprobe(dir, request string) error {
	aliases, aliasErr := os.ReadFile(dir + "/modules.alias")
	dependencies, err := os.ReadFile(dir + "/modules.dep")
	if err := errors.Join(aliasErr, err); err != nil {
		return err
	}
	files := resolveModule(request, string(aliases), string(dependencies))
	if len(files) == 0 {
		return fmt.Errorf("there is no module %s", request)
	}
	for _, file := range files {
		if err := loadModule(moduleName(file), dir+"/"+file); err != nil {
			return err
		}
	}
	return nil
}

// resolveModule returns the files that a request needs, in the order in which to load them.
func resolveModule(request, aliases, dependencies string) (files []string) {
	names := []string{underscored(request)}
	for line := range strings.Lines(underscored(aliases)) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "alias" {
			if matches, _ := path.Match(fields[1], names[0]); matches { // A malformed pattern matches nothing.
				names = append(names, fields[2])
			}
		}
	}
	for line := range strings.Lines(dependencies) {
		if file, needs, _ := strings.Cut(line, ":"); slices.Contains(names, moduleName(file)) {
			needed := strings.Fields(needs)
			slices.Reverse(needed)
			files = append(append(files, needed...), file)
		}
	}
	return files
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".")
	return underscored(name)
}

// underscored is needed because dashes and underscores are the same in a module's name.
func underscored(s string) string { return strings.ReplaceAll(s, "-", "_") }

func loadModule(name, file string) error {
	// The kernel would unpack and verify it before it noticed.
	if state, _ := os.ReadFile("/sys/module/" + name + "/initstate"); string(state) == "live\n" {
		return nil
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close() //nolint:errcheck // It is only read.
	flags := 0
	if path.Ext(file) != ".ko" {
		flags = unix.MODULE_INIT_COMPRESSED_FILE
	}
	if err := unix.FinitModule(int(f.Fd()), moduleParameters(name), flags); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("load module %s: %w", name, err)
	}
	return nil
}

// moduleParameters are those on the kernel's command line, where an image's own modprobe finds them too.
func moduleParameters(name string) string {
	var parameters []string
	cmdline, _ := os.ReadFile("/proc/cmdline") // A module works without them.
	for arg := range strings.FieldsSeq(string(cmdline)) {
		if parameter, ok := strings.CutPrefix(arg, name+"."); ok {
			parameters = append(parameters, parameter)
		}
	}
	return strings.Join(parameters, " ")
}
