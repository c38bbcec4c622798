package vmm

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

var (
	release = regexp.MustCompile(`\d+\.\d+\.\d+`)
	// cpuModel and instructionSet pick what a guest may have come to rely on, and leave out
	// what changes with the host's kernel or microcode.
	cpuModel       = regexp.MustCompile(`(?m)^(vendor_id|cpu family|model|model name)\s*:.*$`)
	instructionSet = regexp.MustCompile(`\b(s?sse|avx|amx|bmi|fma|v?aes|sha|xsave|v?pclmul|adx|gfni|f16c|movbe|popcnt|rdrand|rdseed|pku|rtm)\w*`)
)

// Release returns a monitor's version, as MAJOR.MINOR.PATCH.
func Release(program string) (string, error) {
	out, err := exec.Command(program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("ask %s for its version: %w", program, err)
	}
	if found := release.Find(out); found != nil {
		return string(found), nil
	}
	return "", fmt.Errorf("%s gives no version, but says %.80q", program, out)
}

// SnapshotKind implements driver.Driver.SnapshotKind, for a monitor's release on this host's
// processor. Patch releases are of one kind. Settings are whatever else a restore must match.
func SnapshotKind(monitor, release string, settings ...string) (string, error) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return "", fmt.Errorf("identify the processor: %w", err)
	}
	first, _, _ := strings.Cut(string(info), "\n\n")
	features := slices.Sorted(slices.Values(instructionSet.FindAllString(first, -1)))
	sum := sha256.Sum256(fmt.Append(nil, cpuModel.FindAllString(first, -1), features, settings))
	return fmt.Sprintf("%s %s, hardware %x", monitor, release[:strings.LastIndex(release, ".")], sum[:4]), nil
}
