package main

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestRealPath(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	t.Setenv("HOME", dir)
	if err := errors.Join(os.MkdirAll("a/b", 0o700), os.Symlink("a/b", "deep"), os.Symlink(dir+"/new", "dangling"), os.Symlink("loop", "loop")); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"a//b/": "a/b", "deep/../x": "a/x", "dangling/y": "new/y", "~/deep": "a/b", "~x": "~x", dir + "/./a": "a",
	} {
		if got, err := realPath(path); err != nil || got != filepath.Join(dir, want) {
			t.Errorf("realPath(%q) = %q, %v; want %q", path, got, err, want)
		}
	}
	if _, err := realPath("loop/x"); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a loop gave %v", err)
	}
}

func TestCheckApart(t *testing.T) {
	c := config{store: "/data/store", logDirs: []string{"/logs/a"}}
	for dir, apart := range map[string]bool{
		"/data/store2": true, "/data/st": true, "/data/store": false, "/data/store/mq": false, "/data": false, "/": false, "/logs": false,
	} {
		if err := checkApart(dir, c); (err == nil) != apart {
			t.Errorf("%s: %v", dir, err)
		}
	}
}
