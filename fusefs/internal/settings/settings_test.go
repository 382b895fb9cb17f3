package settings

import (
	"errors"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/internal/vfs/memfs"
)

var scope = Scope{Topic: "t", Epoch: 1}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, disk *memfs.FS, hold ...string) *Store {
	s, err := Open(&backend.State{Dir: "/", FS: disk}, false, Defaults(hold, ""))
	must(t, err)
	return s
}

func TestValuesAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct{ name, file, want string }{
		{"quiet", "0\n", "0"}, {"quiet", " 90S \r\n", "1m30s"}, {"quiet", "\ufeff1d", "24h"}, {"quiet", "\xff\xfe5\x00s\x00\r\x00\n\x00", "5s"},
		{"hold", "*.a\r\n\r\n*.b\u00a0 x\\ *\n", `*.a *.b x\ *`}, {"hold", "None", ""}, {"hold", `\#*# a\,b`, `\#*\# a\,b`},
		{"marker", "_OK\n", "_OK"}, {"marker", "\n", ""}, {"marker", `\off`, `\off`},
		{"done-folders", `Sent\ Items \default a\\b`, `Sent\ Items \default a\\b`},
		{"tags", "red\r\ngreen red ", "green red"}, {"tags", "ALL\n", "all"}, {"tags", "*", "all"}, {"tags", "off", "all"},
		{"tags", `\all a\ b \* x\|y \off`, `\* a\ b \all \off x\|y`}, {"count-reads", "\ufeff On\r\n", "on"},
	} {
		s := open(t, memfs.New())
		for range 2 { // what it reads as can be written back
			must(t, s.Set(scope, c.name, []byte(c.file)))
			if c.file = s.Text(scope, c.name); c.file != c.want+"\n" {
				t.Errorf("%+v", c)
			}
		}
	}
}

func TestBadValuesNameTheirCause(t *testing.T) {
	for _, c := range []struct{ name, file, cause string }{
		{"quiet", "5", "unit"}, {"quiet", "-1s", "from 0"}, {"quiet", "25h", "to 24h"}, {"quiet", "", "give a time"},
		{"hold", "*.a, *.b", "with spaces"}, {"hold", "'*.a'", "without quotes"}, {"hold", "# mine\n*.a", "comments"},
		{"hold", "a/*", "slash"}, {"hold", "*.[up", "close each ["}, {"hold", "caf\xe9", "not UTF-8"}, {"hold", "default *.a", "alone"},
		{"marker", ".a .b", "one marker"}, {"marker", "*.done", "star"},
		{"done-folders", "a/b", "slash"}, {"done-folders", "..", "names of folders"}, {"done-folders", "Failed", "both"},
		{"done-suffixes", "*.ok", "star"},
		{"tags", "a || b", "no ||"}, {"tags", "a,b", "with spaces"}, {"tags", "red*", "pattern"}, {"tags", "all red", "alone"},
		{"tags", "none", "or all"}, {"tags", "\n", "or all"}, {"count-reads", "yes", "on or off"},
	} {
		s := open(t, memfs.New())
		before := s.Text(scope, c.name)
		err := s.Set(scope, c.name, []byte(c.file))
		if !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), c.cause) || s.Text(scope, c.name) != before {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAFlagsPatternMatchesAlikeOnceWrittenBack(t *testing.T) {
	s := open(t, memfs.New(), "copy of *", "[a, ]x", `\*`, "off")
	must(t, s.Set(scope, "hold", []byte(s.Text(scope, "hold"))))
	for i, name := range []string{"copy of it", " x", "*", "off"} {
		if ok, err := path.Match(s.Values(scope).Hold[i], name); !ok {
			t.Errorf("%q does not match %q: %v", s.Values(scope).Hold[i], name, err)
		}
	}
}

func TestSettingsLastAsLongAsTheirTopic(t *testing.T) {
	disk := memfs.New()
	s := open(t, disk)
	must(t, s.Set(scope, "hold", []byte(Default)))
	if files, _ := disk.ReadDir("/"); len(files) > 0 {
		t.Errorf("with nothing set, there is %v", files)
	}
	must(t, errors.Join(s.Set(scope, "quiet", []byte("3s")), s.Sync()))

	disk = disk.Crash(nil)
	s = open(t, disk, "*.new")
	if v := s.Values(scope); v.Quiet != 3*time.Second || !slices.Equal(v.Hold, []string{"*.new"}) {
		t.Errorf("after a power cut: %+v", v)
	}
	if v := s.Values(Scope{Topic: "t", Epoch: 2}); v.Quiet != 0 {
		t.Errorf("a later topic has %+v", v)
	}
	must(t, s.Forget(func(other Scope) bool { return other == scope }))
	if v := open(t, disk.Crash(nil)).Values(scope); v.Quiet != 0 {
		t.Errorf("a forgotten topic has %+v", v)
	}
}
