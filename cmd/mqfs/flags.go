package main

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"mqfs/cmd/mqfs/internal/holder"
	"mqfs/cmd/mqfs/internal/parse"
	"mqfs/engine"
	"mqfs/fusefs"
)

// flagValue is the value of a flag that is not a switch.
type flagValue struct {
	name string // in the help, such as DIR
	set  func(text string) error
}

func (v flagValue) Set(text string) error { return v.set(text) }
func (v flagValue) Type() string          { return v.name }
func (v flagValue) String() string        { return "" }

// GetSlice makes cobra complete the flag even when it has been given, as several may be repeated.
func (v flagValue) GetSlice() []string { return nil }

// addFlag adds a flag. The word of usage that is in back quotes names its value.
func (c *config) addFlag(name, usage string, set func(text string) error) {
	value, usage := pflag.UnquoteUsage(&pflag.Flag{Usage: usage})
	c.flags.Var(flagValue{value, func(text string) error {
		c.given = append(c.given, holder.Flag{Name: name, Value: text})
		return set(text)
	}}, name, usage)
}

// startSection puts a heading above a flag in the help.
func (c *config) startSection(name, heading string) {
	c.flags.Lookup(name).Annotations = map[string][]string{headingKey: {heading}}
}

func (c *config) addWritableFlag() {
	c.flags.BoolVar(&c.writable, "writable", false, "write even a store that mqfs did not create, or a cluster")
}

// addMountFlags adds the flags that hold for one mount.
func (c *config) addMountFlags() {
	m := &c.mount
	c.flags.BoolVar(&c.readOnly, "read-only", false, "change nothing, and follow whoever writes the store")
	c.addWritableFlag()
	c.flags.BoolVar(&m.ExactSizes, "exact-sizes", false, "give files their sizes on a read-only store or a cluster too, by reading each once")
	c.addFlag("cache", "keep the queues that are derived from a broker's log in `DIR` (default ~/.cache/mqfs)", parse.Into(&c.store.CacheDir, parse.Path))
	c.addFlag("group", "let the Unix group `NAME` (or gid) produce, read and consume", parse.Into(&m.Group, parse.Group))
	c.addFlag("kernel-option", "mount with `OPTION`: ro, noexec, or context=LABEL for SELinux; may be repeated", func(text string) error {
		m.KernelOptions = append(m.KernelOptions, text)
		return fusefs.CheckKernelOption(text)
	})
	c.addFlag("wait", "if the store has another writer, wait up to `AGE` for it to end (default 0)", parse.Into(&c.wait, parse.Delay))

	c.addFlag("flush", "`MODE` sync: close waits for the disk; async: only fsync does (default sync)", parse.Into(&m.Async, parse.Either("async", "sync")))
	c.addFlag("queues", "give a new topic `N` queues (default 1)", parse.Into(&m.Queues, parse.Queues))
	c.addFlag("hold", "keep inbox files that match `GLOB` unpublished until they are renamed; may be repeated", func(text string) error {
		m.Hold = append(m.Hold, text)
		return fusefs.CheckHold(text)
	})
	c.addFlag("marker", "keep each inbox file unpublished until its name appears with `SUFFIX`, such as .done", func(text string) error {
		m.Marker = text
		return fusefs.CheckMarker(text)
	})
	c.startSection("flush", "Flags for writing")

	c.addFlag("claim-timeout", "return a claimed message after `AGE` without a touch (default 5m)", parse.Into(&m.ClaimTimeout, parse.PositiveAge))
	c.addFlag("retry-delay", "list a returned message again after `AGE`, which may be 0 (default 10s)", func(text string) error {
		delay, err := parse.Delay(text)
		m.RetryDelay = cmp.Or(delay, fusefs.NoDelay)
		return err
	})
	c.addFlag("max-attempts", "move a message to its group's dead letters after `N` failed claims (default 16)",
		parse.Into(&m.MaxAttempts, func(text string) (int, error) { return parse.Int(text, 1, math.MaxInt32) }))
	c.startSection("claim-timeout", "Flags for consumer groups")
}

// addSettingFlags adds the flags that a store remembers.
func (c *config) addSettingFlags() {
	// Each --delete-when adds to those before it on the same command line.
	var hours []string
	moreHours := func(text string) ([]int, error) {
		if strings.EqualFold(text, "any") {
			hours = nil
			return nil, nil
		}
		hours = append(hours, text)
		return parse.Hours(strings.Join(hours, ","))
	}
	c.addFlag("segment-size", "`SIZE` of a log segment in a new store (default 1GiB)",
		setting(c, parse.Size, func(s *engine.Settings, n int64) { s.SegmentSize = n }))
	c.addFlag("max-message-size", "refuse a message above `SIZE` (default 64MiB)",
		setting(c, parse.Size, func(s *engine.Settings, n int64) { s.MaxMessageSize = n }))
	c.addFlag("retention", "delete segments older than `AGE`, such as 72h or 3d (default forever)",
		setting(c, parse.Retention, func(s *engine.Settings, age time.Duration) { s.Retention = age }))
	c.addFlag("delete-when", "keep expiry to the hours `HH`, such as 04 or 04,16 (default any)",
		setting(c, moreHours, func(s *engine.Settings, hours []int) { s.DeleteWhen = hours }))
	c.addFlag("force-clean-ratio", "delete unexpired segments above `PERCENT` disk use (default off)",
		setting(c, parse.CleanRatio, func(s *engine.Settings, percent int) { s.ForceCleanRatio = percent }))
	c.startSection("segment-size", "Flags that the store remembers")
}

// setting returns a function that parses text into a change of the settings, and refuses a value that the engine would.
func setting[T any](c *config, parse func(string) (T, error), set func(*engine.Settings, T)) func(text string) error {
	return func(text string) error {
		value, err := parse(text)
		c.changes = append(c.changes, func(s *engine.Settings) { set(s, value) })
		trial := engine.DefaultSettings()
		set(&trial, value)
		return cmp.Or(err, trial.Validate())
	}
}
