// Package cluster is a back end whose messages are in a RocketMQ cluster.
//
// Name servers say which brokers there are, and which of them have a topic's queues. Writes go to a
// broker's master, and reads fall back on its replicas. Each request has a time limit.
//
// The work is done by the packages under internal. This one connects them and passes each call on.
package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/admin"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/read"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/cluster/internal/send"
	"mqfs/cluster/internal/state"
	"mqfs/layout"
)

// Options say which cluster to open, and how.
type Options struct {
	NameServers    []string // each HOST:PORT
	Writable       bool
	StateDir       string        // needed if Writable
	Timeout        time.Duration // of each request; 0 means 5 s
	MaxMessageSize int64         // 0 means the brokers' own
	AccessKey      string
	SecretKey      string      `json:"-"`
	TLS            *tls.Config `json:"-"` // nil for plain TCP
	Cluster        string      // the one whose topics and groups are changed; empty means the only one
	Log            *slog.Logger
	// Memo keeps the topics' epochs for a read-only mount that several processes serve in turn.
	Memo backend.Memo `json:"-"`
}

// Format prints the options without their secrets, whatever the verb.
func (o Options) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "{name servers %v, writable %t, state %q}", o.NameServers, o.Writable, o.StateDir)
}

func (o Options) check() error {
	for _, address := range o.NameServers {
		host, port, err := net.SplitHostPort(address)
		if n, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || n == 0 || host == "" {
			return fmt.Errorf("%q is not a name server's address; write HOST:PORT, such as localhost:9876", address)
		}
	}
	switch {
	case len(o.NameServers) == 0:
		return errors.New("a cluster needs the address of a name server")
	case o.Writable && o.StateDir == "":
		return errors.New("writing to a cluster needs a directory for drafts and acknowledgements; give --state")
	case (o.AccessKey == "") != (o.SecretKey == ""):
		return errors.New("credentials need both an access key and a secret key")
	case o.Timeout < 0 || o.MaxMessageSize < 0:
		return errors.New("a time limit or message size cannot be negative")
	}
	return nil
}

// Cluster is an open cluster. It implements backend.Backend, and its methods may be called concurrently.
type Cluster struct {
	writer
	topicAdmin
	offsets
	finder

	routes *route.Table
	queues *read.Queues
	reader *read.Reader

	capabilities backend.Capabilities
	traffic      backend.Traffic
	close        func() error
}

// One part implements each of these interfaces whole. Their names here let Cluster embed them without exporting a field.
type (
	writer     = backend.Writer
	topicAdmin = backend.Admin
	offsets    = backend.Offsets
	finder     interface {
		Find(ctx context.Context, query backend.KeyQuery, after *layout.ID) ([]layout.ID, error)
		HasKey(ctx context.Context, query backend.KeyQuery) (bool, error)
		Get(ctx context.Context, ids []layout.ID, into *backend.Batch) (n int, err error)
	}
)

var _ backend.Backend = (*Cluster)(nil)

// Open fails unless a name server answers. A writable cluster locks its state directory.
func Open(ctx context.Context, o Options) (*Cluster, error) {
	if err := o.check(); err != nil {
		return nil, backend.Because(backend.ErrInvalid, err)
	}
	client := brokers.NewClient(o.NameServers, remoting.Options{
		Timeout: o.Timeout, TLS: o.TLS, Credentials: remoting.NewCredentials(o.AccessKey, o.SecretKey),
	})
	known, err := client.Refresh(ctx)
	if err == nil && o.Cluster != "" {
		_, err = admin.BrokersOf(known, o.Cluster)
	}
	dir := state.InMemory(cmp.Or(o.Memo, backend.NewMemo()))
	if err == nil && o.Writable {
		dir, err = state.Open(o.StateDir)
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return assemble(o, client, dir), nil
}

// common is what all the parts are built from.
type common struct {
	Options
	client     *brokers.Client
	dir        *state.Dir
	acked      *send.Acked
	compaction *route.Compaction
	readOnly   error // why nothing may be changed, or nil
}

// assemble builds the parts, each from those before it.
func assemble(o Options, client *brokers.Client, dir *state.Dir) *Cluster {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	with := common{Options: o, client: client, dir: dir, acked: new(send.Acked), compaction: &route.Compaction{Brokers: client}}
	if !o.Writable {
		with.readOnly = backend.Errorf(backend.ErrReadOnly, "the cluster is mounted read-only; mount it with --writable and --state to change it")
	}
	c := &Cluster{routes: &route.Table{Brokers: client, Epochs: dir, Log: o.Log}}
	c.capabilities = backend.Capabilities{Servers: client.Servers, State: dir.Journals, BrokerQueues: true, Networked: true}
	if dir.Journals != nil {
		c.capabilities.Upgrade = dir.Upgrade
	}
	sender, topics := c.addWriting(with)
	c.addReading(with)
	leases := c.addGroups(with, sender, topics)
	c.close = sync.OnceValue(func() error {
		leases.Close()
		client.Close()
		return dir.Close()
	})
	return c
}

// Close gives up what the cluster holds on the brokers, and fails the calls in progress.
func (c *Cluster) Close() error { return c.close() }

// Capabilities says what a cluster offers a mount.
func (c *Cluster) Capabilities() *backend.Capabilities { return &c.capabilities }

// Traffic counts the messages sent and received, and times the sends.
func (c *Cluster) Traffic() *backend.Traffic { return &c.traffic }

// Topics lists the topics in name order, without those that the brokers keep for themselves.
func (c *Cluster) Topics(ctx context.Context) ([]string, error) { return c.routes.Topics(ctx) }

// QueueCount returns how many queues a topic has on all its brokers.
func (c *Cluster) QueueCount(ctx context.Context, topic string) (int, error) {
	r, err := c.routes.Get(ctx, topic)
	if err != nil {
		return 0, err
	}
	return len(r.Queues), nil
}

// QueueAt names the nth of Queues and its epoch. It asks no broker, so it leaves out where the queue stands.
func (c *Cluster) QueueAt(ctx context.Context, topic string, n int) (backend.QueueInfo, error) {
	r, err := c.routes.Get(ctx, topic)
	if err != nil {
		return backend.QueueInfo{}, err
	}
	if n < 0 || n >= len(r.Queues) {
		return backend.QueueInfo{}, backend.Errorf(backend.ErrNotFound, "topic %s has only %d queues", topic, len(r.Queues))
	}
	return backend.QueueInfo{Queue: r.Queues[n], Epoch: r.Epoch}, nil
}

// Queues lists a topic's queues in order. It fails if neither the master nor a replica of one of its brokers answers.
func (c *Cluster) Queues(ctx context.Context, topic string) ([]backend.QueueInfo, error) {
	return c.queues.List(ctx, topic)
}

// Queue says where one queue stands. It needs only that queue's broker.
func (c *Cluster) Queue(ctx context.Context, q backend.Queue) (backend.QueueInfo, error) {
	return c.queues.Get(ctx, q)
}

// OffsetAt returns the first message stored at or after t, or the queue's next offset.
func (c *Cluster) OffsetAt(ctx context.Context, q backend.Queue, t time.Time) (layout.QueueOffset, error) {
	return c.queues.OffsetAt(ctx, q, t)
}

// Wait returns once one of these queues differs from what was seen, its topic has gained a queue or is gone, or ctx is done.
func (c *Cluster) Wait(ctx context.Context, seen []backend.QueueInfo) error {
	return c.queues.Wait(ctx, seen)
}

// Deletions returns a number that changes whenever messages are known to have been deleted.
func (c *Cluster) Deletions() uint64 { return c.routes.Deletions() + c.queues.Expiries() }

// Read fills the batch from the start of the span and returns the offset to go on from.
func (c *Cluster) Read(ctx context.Context, span backend.Span, into *backend.Batch) (layout.QueueOffset, error) {
	return c.reader.Read(ctx, span, into)
}
