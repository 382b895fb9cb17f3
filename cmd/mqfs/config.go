package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"mqfs/cmd/mqfs/internal/brokerconf"
	"mqfs/cmd/mqfs/internal/files"
	"mqfs/cmd/mqfs/internal/holder"
	"mqfs/cmd/mqfs/internal/parse"
	"mqfs/engine"
	"mqfs/fusefs"
)

// config is what a command's flags and broker.conf ask for. Parsing the flags fills it, and load completes it.
type config struct {
	flags *pflag.FlagSet
	given []holder.Flag // in order, but for the switches
	texts files.Texts
	dir   string // where relative paths start, or "" for the current directory
	// pathsChecked is for a worker: mount has checked broker.conf's paths, and a reload cannot change them.
	pathsChecked bool

	brokerConf         string
	readOnly, writable bool
	wait               time.Duration // for another writer to end
	cacheGiven         bool
	storeDir           string
	store              engine.Options
	// changes are applied in order to the store's settings. One that none touches stays as the store remembers it.
	changes []func(*engine.Settings)
	cluster clusterConfig
	mount   fusefs.Options
}

// newConfig adds the flags that say where the store is.
func newConfig(flags *pflag.FlagSet) *config {
	flags.SortFlags = false
	c := &config{flags: flags, texts: files.Texts{}, storeDir: brokerconf.DefaultStore, mount: fusefs.Options{Queues: 1}}
	c.store.Configure = c.applyChanges
	c.addFlag("store", "the store's `DIR`, which has the messages (default ~/store)", parse.Into(&c.storeDir, parse.Path))
	c.addFlag("config", "behave as a RocketMQ broker with this broker.conf `FILE` would, its cleanup included; flags win",
		parse.Into(&c.brokerConf, parse.Path))
	return c
}

// newMountConfig adds all the flags that describe a mount.
func newMountConfig(flags *pflag.FlagSet) *config {
	c := newConfig(flags)
	c.addMountFlags()
	c.addClusterFlags()
	c.addSettingFlags()
	return c
}

func (c *config) applyChanges(s *engine.Settings) {
	for _, change := range c.changes {
		change(s)
	}
}

// load reads the files that the flags name, refuses flags that do not go together, and makes every path absolute.
func (c *config) load(con console) (err error) {
	switch {
	case c.readOnly && c.writable:
		return usagef("--read-only and --writable contradict each other; give one")
	case c.readOnly:
		c.store.Access = engine.ReadOnly
	case c.writable:
		c.store.Access = engine.Writable
	}
	var conf brokerconf.Conf
	if c.brokerConf != "" {
		if conf, err = brokerconf.Read(c.texts, c.brokerConf); err != nil {
			return usageError{err}
		}
		for _, note := range conf.Notes {
			con.warn("%s: %s", c.brokerConf, note)
		}
	}
	if c.cluster.wanted() {
		return c.cluster.load(c.flags, c.texts, c.writable, con)
	}
	if i := slices.IndexFunc(clusterFlags, c.flags.Changed); i >= 0 {
		return usagef("--%s is for a cluster; give --namesrv too", clusterFlags[i])
	}
	if c.brokerConf != "" {
		if err := c.useBrokerConf(conf, con); err != nil {
			return err
		}
	}
	if c.storeDir, err = files.RealPathFrom(c.dir, c.storeDir); err != nil {
		return fmt.Errorf("cannot find the store: %w", err)
	}
	for i, dir := range c.store.LogDirs {
		if c.store.LogDirs[i], err = files.RealPathFrom(c.dir, dir); err != nil {
			return fmt.Errorf("cannot find the log: %w", err)
		}
	}
	return c.findCache()
}

// findCache places the cache of derived queues. Few stores need one, so a default that is of no use is just left out.
func (c *config) findCache() (err error) {
	if c.cacheGiven = c.store.CacheDir != ""; !c.cacheGiven {
		if c.store.CacheDir, err = os.UserCacheDir(); err == nil {
			c.store.CacheDir = filepath.Join(c.store.CacheDir, "mqfs")
		}
	}
	if err == nil {
		c.store.CacheDir, err = files.RealPathFrom(c.dir, c.store.CacheDir)
	}
	if err == nil && files.Within(c.store.CacheDir, c.storeDir) {
		err = fmt.Errorf("%s is inside the store, which a read-only mount leaves unchanged; choose a directory outside it", c.store.CacheDir)
	}
	if err != nil && c.cacheGiven {
		return usagef("--cache: %w", err)
	} else if err != nil {
		c.store.CacheDir = ""
	}
	return nil
}

// useBrokerConf takes from a broker.conf all that no flag has set.
func (c *config) useBrokerConf(conf brokerconf.Conf, con console) error {
	if c.writable && conf.Unwritable != "" {
		return fmt.Errorf("%s has %s, and mqfs cannot keep such a broker's files in step with the log; leave out --writable", c.brokerConf, conf.Unwritable)
	}
	if conf.OtherLayout {
		c.store.Access = engine.ReadOnly
	}
	if c.flags.Changed("store") {
		conf.Store = c.storeDir
	}
	if !c.pathsChecked {
		if err := conf.CheckPaths(!c.flags.Changed("store"), con.warn); err != nil {
			return usagef("%s: %w", c.brokerConf, err)
		}
	}
	c.storeDir, c.store.LogDirs, c.store.Host = conf.Store, conf.LogDirs, conf.Host
	c.changes = slices.Insert(c.changes, 0, func(s *engine.Settings) { *s = conf.Settings })
	if !c.flags.Changed("flush") {
		c.mount.Async = conf.Async
	}
	if !c.flags.Changed("queues") {
		c.mount.Queues = conf.Queues
	}
	return nil
}

// checkApart refuses a mount point that would hide the mount's own files, or lie among them.
func (c *config) checkApart(dir string) error {
	if c.cluster.wanted() {
		if state := c.cluster.StateDir; state != "" && (files.Within(dir, state) || files.Within(state, dir)) {
			return fmt.Errorf("the mount point %s and --state %s must lie apart; choose another for one of them", dir, state)
		}
		return nil
	}
	if cache := c.store.CacheDir; c.cacheGiven && files.Within(cache, dir) {
		return fmt.Errorf("--cache %s is inside the mount point %s, which would hide it; choose another for one of them", cache, dir)
	}
	for _, store := range append([]string{c.storeDir}, c.store.LogDirs...) {
		switch {
		case dir == store:
			return fmt.Errorf("%s cannot be both the mount point and the store; mount on another directory, and name the store with --store", dir)
		case files.Within(dir, store):
			return fmt.Errorf("the mount point %s is inside the store %s; choose a directory outside it", dir, store)
		case files.Within(store, dir):
			return fmt.Errorf("the store %s is inside the mount point %s, which would hide it; choose another mount point", store, dir)
		}
	}
	return nil
}
