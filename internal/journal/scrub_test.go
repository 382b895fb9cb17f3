package journal

import (
	"bytes"
	"errors"
	"strings"
	"syscall"
	"testing"

	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

func TestScrubLeavesNoOldValue(t *testing.T) {
	for _, full := range []bool{false, true} {
		disk := memfs.New()
		table := must(Open[string](disk, path))
		is(t, errors.Join(table.Put("a", "secret"), table.Put("b", "secret"), table.Put("a", "kept"), table.Delete("b")), nil)
		disk.SetFault(func(op memfs.Op) error {
			if full && strings.HasSuffix(op.Path, ".tmp") {
				return syscall.ENOSPC
			}
			return nil
		})
		is(t, table.Scrub(), nil)
		after := disk.Crash(nil)
		if data := must(vfs.ReadFile(after, path)); bytes.Contains(data, []byte("secret")) {
			t.Errorf("full: %v: %q", full, trimZeros(data))
		}
		holds(t, after, map[string]string{"a": "kept"}, 0)
	}
}
