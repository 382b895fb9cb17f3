package inbox

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// sameProcess reports whether two threads are known to belong to one process.
func sameProcess(a, b uint32) bool {
	if a == b || a == 0 || b == 0 {
		return a == b && a != 0
	}
	_, err := os.Stat(fmt.Sprintf("/proc/%d/task/%d", a, b))
	return err == nil
}

// ProcessOf returns the process that a thread belongs to, or 0 where /proc does not tell.
func ProcessOf(thread uint32) (process uint32) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, rest, _ := strings.Cut(string(status), "\nTgid:")
	_, _ = fmt.Sscan(rest, &process) // after any failure it is 0
	return process
}

// died reports whether a thread is in the middle of an exit that is not known to be a success.
// The kernel closes a process's files after it has taken its memory and set its exit code.
func died(thread uint32) bool {
	// This comes first, since reading stat may wait for an exec, which closes files and so may be waiting for the mount.
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	if err != nil || strings.Contains(string(status), "\nVmSize:") {
		return false
	}
	// Another user's exit code reads as 0.
	if uid := os.Geteuid(); uid != 0 && !strings.Contains(string(status), fmt.Sprintf("\nUid:\t%d\t%[1]d\t%[1]d\t", uid)) {
		return true
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", thread))
	// The exit code is the 52nd field. The second is a name in parentheses, which may have spaces.
	const exitCode = 52 - 3
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if err != nil || len(fields) <= exitCode {
		return true
	}
	code, err := strconv.Atoi(fields[exitCode])
	return err != nil || code != 0
}
