package main

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"mqfs/engine"
)

func loadFlags(t *testing.T, args ...string) config {
	t.Helper()
	f := &configFlags{flags: pflag.NewFlagSet("test", pflag.ContinueOnError)}
	f.addLocation()
	f.addAccess()
	f.addWriting()
	f.addSettings()
	if err := f.flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	c, err := f.load(console{io.Discard, io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func remembered() engine.Settings {
	s := engine.DefaultSettings()
	s.SegmentSize, s.Retention, s.DeleteWhen, s.ForceCleanRatio, s.IndexOff = 8192, time.Hour, []int{9}, 50, true
	return s
}

func TestOnlyGivenFlagsChangeSettings(t *testing.T) {
	for line, edit := range map[string]change{
		"--flush async --queues 4":            func(*engine.Settings) {},
		"--segment-size 1.5MiB":               func(s *engine.Settings) { s.SegmentSize = 3 << 19 },
		"--max-message-size 2kb":              func(s *engine.Settings) { s.MaxMessageSize = 2000 },
		"--retention 1d12h":                   func(s *engine.Settings) { s.Retention = 36 * time.Hour },
		"--retention 0.5D":                    func(s *engine.Settings) { s.Retention = 12 * time.Hour },
		"--retention forever":                 func(s *engine.Settings) { s.Retention = 0 },
		"--delete-when 16,08 --delete-when 8": func(s *engine.Settings) { s.DeleteWhen = []int{8, 16} },
		"--delete-when any":                   func(s *engine.Settings) { s.DeleteWhen = nil },
		"--force-clean-ratio 90%":             func(s *engine.Settings) { s.ForceCleanRatio = 90 },
		"--force-clean-ratio off":             func(s *engine.Settings) { s.ForceCleanRatio = 0 },
		"--force-clean-ratio 0":               func(s *engine.Settings) { s.ForceCleanRatio = 0 },
	} {
		got, want := remembered(), remembered()
		loadFlags(t, strings.Fields(line)...).configure(&got)
		edit(&want)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", line, diff)
		}
	}
}

func TestFlagsWinOverBrokerConf(t *testing.T) {
	conf := writeConf(t, "storePathRootDir=/original\nstorePathCommitLog=/original/commitlog/\nfileReservedTime=1\ndeleteWhen=05")
	c := loadFlags(t, "--retention", "forever", "--flush", "sync", "--store", "/copy", "--config", conf, "--writable")
	s := remembered()
	c.configure(&s)
	if s.Retention != 0 || !slices.Equal(s.DeleteWhen, []int{5}) {
		t.Errorf("settings %+v", s)
	}
	if c.async || c.store != "/copy" || c.logDirs != nil || c.access != engine.Writable {
		t.Errorf("config %+v", c)
	}
}
