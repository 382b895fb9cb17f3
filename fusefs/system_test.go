package fusefs

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestMissingDeviceSaysWhatToDo(t *testing.T) {
	err := checkDevice(filepath.Join(t.TempDir(), "fuse"))
	if err == nil || !strings.Contains(err.Error(), "modprobe fuse") {
		t.Errorf("got %v", err)
	}
}
