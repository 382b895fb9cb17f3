package integration

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// binary is the mqfs under test.
var binary string

func TestMain(m *testing.M) {
	// The tests mostly wait, on daemons and on the cleaner's period.
	_ = flag.Set("test.parallel", fmt.Sprint(max(8, runtime.GOMAXPROCS(0))))
	dir, err := os.MkdirTemp("", "mqfs-bin")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "mqfs")
	if output, err := exec.Command("go", "build", "-o", binary, "mqfs/cmd/mqfs").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("cannot build mqfs: %v\n%s", err, output))
	}
	m.Run()
}

// needFUSE skips a test that cannot mount here, which in CI is a failure.
func needFUSE(t testing.TB) {
	t.Helper()
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err == nil {
		err = device.Close()
	}
	if err == nil && os.Geteuid() != 0 {
		_, err = exec.LookPath("fusermount3")
	}
	switch {
	case err == nil:
		noteSources()
	case os.Getenv("CI") == "true":
		t.Fatalf("CI needs FUSE: %v", err)
	default:
		t.Skipf("FUSE is not available: %v", err)
	}
}

// noteSources makes go test's cache depend on the product, which this package builds but does not import.
// The cache notes each directory that a running test lists, with the sizes and times of its files.
var noteSources = sync.OnceFunc(func() {
	_ = fs.WalkDir(os.DirFS(".."), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
})
