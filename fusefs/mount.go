package fusefs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"mqfs/backend"
	"mqfs/fusefs/internal/events"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/loop"
	"mqfs/fusefs/internal/settings"
	"mqfs/internal/mounting"
)

// Options configures a mount.
type Options struct {
	// Async means that close does not wait for the disk.
	Async bool
	// Queues is how many queues a new topic has; 0 is 1.
	Queues int
	// Hold lists more patterns of names that stay in an inbox until they are renamed.
	Hold []string
	// Marker, if set, holds each file in an inbox until its name appears with this suffix.
	Marker string
	// ClaimTimeout is how long a claim lasts without a touch; 0 is five minutes.
	ClaimTimeout time.Duration
	// RetryDelay is how long a returned message stays out of sight; 0 is ten seconds, and less is no time.
	RetryDelay time.Duration
	// MaxAttempts is how often a message may be claimed before it is a dead letter; 0 is 16.
	MaxAttempts int
	// ExactSizes gives every file of messages its size on a read-only store or a cluster too, at the cost of a first scan.
	ExactSizes bool
	// Group, if set, is the id of a Unix group whose members may produce, read and consume.
	Group *uint32
	// KernelOptions go to the kernel with the mount. Each must pass CheckKernelOption.
	KernelOptions []string
	// Log is told of failures; nil discards them.
	Log *slog.Logger
	// BeforeServing, if set, is called just before the first request is served. Each goroutine that waits for
	// a request holds a processor, so this is the moment to raise GOMAXPROCS.
	BeforeServing func()
	// Polling makes poll, select and epoll sleep while a follow file is empty. Without it they find every file ready.
	// With it this process must never open a file in the mount, as the Go runtime would poll that and could hang.
	Polling bool
	// Handover, if set, lets another process go on with the mount, or lets this one go on from another.
	Handover *Handover
}

// Mount serves a back end at dir, and returns once the mount answers. Root
// mounts directly, and other users through fusermount3. The caller must call
// Wait before it closes the back end.
func Mount(dir string, b backend.Backend, o Options) (*Server, error) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir}
	s.life, s.end = context.WithCancel(context.Background())
	if s.connection, err = newConnection(o.Handover); err != nil {
		return nil, fmt.Errorf("cannot mount %s: %w", dir, err)
	}
	start := s.mount
	if s.connection.device >= 0 {
		start = s.takeOver
	}
	if err := start(b, o); err != nil {
		return nil, errors.Join(err, s.connection.close())
	}
	s.serve(o)
	if s.fs.pollers.off {
		if err := pollOnce(filepath.Join(dir, "README")); err != nil {
			return nil, errors.Join(fmt.Errorf("the mount at %s does not answer: %w", dir, err), s.Unmount(), s.Wait())
		}
	}
	return s, nil
}

// mount makes a new mount, once the services have started.
func (s *Server) mount(b backend.Backend, o Options) (err error) {
	for _, option := range o.KernelOptions {
		if err := CheckKernelOption(option); err != nil {
			return fmt.Errorf("cannot mount %s with %q: %w", s.dir, option, err)
		}
	}
	if err := checkMountable(s.dir); err != nil {
		return fmt.Errorf("cannot mount %s: %w", s.dir, err)
	}
	c := s.connection
	if s.services, err = startServices(s.dir, b, o, c.log); err != nil {
		return err
	}
	s.fs = newFileSystem(s.services, newBacklog(nil, nil), o.Log)
	if c.device, err = mounting.Attach(describeMount(s.dir, b, o)); err != nil {
		return errors.Join(fmt.Errorf("cannot mount %s: %w", s.dir, explainMountFailure(err, s.dir, o.Group != nil)), s.services.close())
	}
	if s.device, err = events.DeviceOf(unix.AT_FDCWD, s.dir); err == nil {
		s.loop, err = loop.New(c.device, c.requests)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("cannot serve %s: %w", s.dir, err), detach(s.dir, s.device), s.services.close())
	}
	return nil
}

// takeOver goes on with the mount of the last process.
func (s *Server) takeOver(b backend.Backend, o Options) (err error) {
	c := s.connection
	if s.loop, err = loop.New(c.device, c.requests); err != nil {
		return fmt.Errorf("cannot serve %s: %w", s.dir, err)
	}
	backlog := newBacklog(s.loop.Inherited(), c.log)
	if s.services, err = startServices(s.dir, b, o, c.log); err != nil {
		c.log.Close()
		return errors.Join(err, s.loop.Close())
	}
	last, _ := mountStates.In(c.log).Get(true)
	s.device, s.fs = last.Device, newFileSystem(s.services, backlog, o.Log)
	return nil
}

// serve starts all that runs in the background.
func (s *Server) serve(o Options) {
	fs := s.fs
	fs.kernel.Notifier, fs.pollers.kernel, fs.pollers.off = s.loop.Notifier, s.loop.Notifier, !o.Polling
	handlers := loop.Handlers{FS: s.startEvents(o), Options: protocolOptions(fs), Releasing: fs.session.Releasing, Poll: fs.pollers.poll}
	fs.pollers.inherit(fs.session.Handles())
	fs.backlog.count(s.loop.Inherited(), fs.session)
	fs.kernel.pruning.Go(func() { fs.kernel.prune(fs.gate.serving.Done()) })
	if o.BeforeServing != nil {
		o.BeforeServing()
	}
	s.loop.Start(handlers, fs.backlog.answered)
	go func() {
		<-s.loop.Ended()
		s.end()
	}()
}

// startEvents returns the file system with the calls that raise events, if there can be any.
func (s *Server) startEvents(o Options) fuse.RawFileSystem {
	fs, log := s.fs, s.connection.log
	last, _ := mountStates.In(log).Get(true)
	state := mountState{Device: s.device}
	defer func() { mountStates.In(log).Put(true, state) }()
	if slices.Contains(o.KernelOptions, "ro") { // the kernel would refuse the calls
		return fs
	}
	raiser, err := events.StartRaiser(s.dir, s.device, fs.session.Nodes)
	if err != nil {
		o.Log.Warn("new messages will raise no inotify events, which need Linux 5.9", "cause", err)
		return fs
	}
	state.Raiser = raiser.Thread()
	fs.events = events.Start(events.Config{
		Backend: s.services.Backend, Groups: s.services.Groups, Outboxes: s.services.Outboxes,
		Nodes: fs.session.Nodes, Raiser: raiser, Handover: log, Prune: s.loop.Prune,
	})
	return eventCalls{fs, raiser, last.Raiser}
}

// NoDelay is the RetryDelay that brings a returned message back at once.
const NoDelay = group.NoDelay

// CheckHold reports why a pattern cannot go in Options.Hold.
func CheckHold(glob string) error { return settings.CheckHold(glob) }

// CheckMarker reports why a suffix cannot be Options.Marker.
func CheckMarker(suffix string) error { return settings.CheckMarker(suffix) }
