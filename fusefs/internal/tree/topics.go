package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/lines"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/view"
	"mqfs/layout"
)

// topics is the area of topics/, its queues, and the files that append to and read them.
type topics struct {
	backend   backend.Backend
	lines     *lines.Config
	deleter   *deleter
	modes     topicModes
	newQueues int // how many a new topic has
}

func (a topics) rows() table {
	can, dirs := a.backend.Capabilities(), topicDirs{a.backend}
	var cache time.Duration
	if can.SoleWriter {
		cache = CacheBrief
	}
	topic := row{
		mode: modeDir, cache: cache, hint: hintDrop, remove: a.deleter.removeTopic, grows: "messages", stat: a.modes.stat, setAttr: a.modes.setAttr,
		// rm -r has to clear scheduled/ before the queues, or a message could join them afterwards.
		fixed: slices.Concat(fixed("topic/", "append", "messages"), fixed("", "inbox", "at"), fixed("topic/", "after", "scheduled", "keys", "tags", "status", "queues", "settings")),
	}
	if can.Policies == nil { // there it only says why it cannot be used, which must not fail a walk of the tree
		topic.fixed, topic.unlisted = slices.DeleteFunc(topic.fixed, func(c Child) bool { return c.kind == kindScheduled }), fixed("topic/", "scheduled")
	}
	// Only the name outside json/ is cached, so only a removal inside has another name to invalidate.
	jsonTopic := topic
	jsonTopic.cache, jsonTopic.alsoIn, topic.inJSON = 0, "topics", &jsonTopic

	// Opens can share an inode only if the size is known without reading.
	messages := row{
		mode: modeFile, exclusive: can.Extents == nil, hint: hintWrite, grows: "messages",
		generation: a.generation, stat: a.statMessages, selects: a.selectMessages, remove: a.deleter.purgeQueue,
	}
	jsonMessages := messages
	jsonMessages.exclusive, messages.inJSON = true, &jsonMessages

	return table{
		"topics": {
			mode: modeDir, steady: true, cache: cacheFixed, hint: "make a topic with mkdir, then write to its append",
			each: kindTopic, list: dirs.listTopics, lookup: dirs.lookupTopic, mkdir: a.makeTopic,
		},
		kindTopic:        &topic,
		"topic/append":   {mode: modeFile, exclusive: true, write: writeLines(a.lines), remove: a.deleter.beginRemoval},
		"topic/messages": {mode: modeLink, cache: cacheFixed, target: "at/all", remove: ignore},
		"topic/queues": {
			mode: modeDir, cache: cacheFixed, hint: "add a queue with mkdir, then write to its append", remove: ignore,
			each: "queue", list: dirs.listQueues, lookup: dirs.lookupQueue, mkdir: a.makeQueue,
		},
		"queue": {
			mode: modeDir, cache: cache, hint: hintDrop, remove: a.deleter.removeQueue, grows: "messages",
			// rm -r has to clear the inbox before the messages, since removing a file there can publish it.
			fixed: slices.Concat(fixed("queue/", "append"), fixed("", "inbox"), fixed("queue/", "messages"), fixed("", "at")),
		},
		"queue/append":   {mode: modeFile, exclusive: true, write: writeLines(a.lines), remove: ignore},
		"queue/messages": &messages,
	}
}

// topicDirs lists and finds directories that are named for topics and queues.
type topicDirs struct{ backend backend.Reader }

func (d topicDirs) listTopics(ctx context.Context, dir *Node) ([]Child, error) {
	names, err := d.backend.Topics(ctx)
	return dir.children(slices.DeleteFunc(slices.Clone(names), d.backend.Capabilities().HoldsWaiting)), err
}

func (d topicDirs) lookupTopic(ctx context.Context, _, n *Node) error {
	if d.backend.Capabilities().HoldsWaiting(n.Name) {
		return backend.ErrNotFound
	}
	first, err := d.backend.QueueAt(ctx, n.Name, 0)
	n.Queue.Topic, n.Epoch = n.Name, first.Epoch
	return err
}

func (d topicDirs) listQueues(ctx context.Context, dir *Node) ([]Child, error) {
	count, err := d.backend.QueueCount(ctx, dir.Queue.Topic) // Queues would need every broker to answer
	var names []string
	for i := 0; i < count && err == nil; i++ {
		var info backend.QueueInfo
		info, err = d.backend.QueueAt(ctx, dir.Queue.Topic, i)
		names = append(names, info.Name())
	}
	return dir.children(names), err
}

func (d topicDirs) lookupQueue(ctx context.Context, _, n *Node) error {
	q, ok := parseQueueName(n.Queue.Topic, n.Name)
	if !ok {
		return backend.ErrNotFound
	}
	info, err := d.backend.Queue(ctx, q)
	n.Queue, n.OneQueue, n.Epoch = info.Queue, true, info.Epoch
	return err
}

// checkEpoch returns backend.ErrNotFound if a node's topic has been deleted, and backend.ErrGone if another has its name.
func (n *Node) checkEpoch(ctx context.Context, b backend.Reader) error {
	first, err := b.QueueAt(ctx, n.Queue.Topic, 0)
	if err == nil && first.Epoch != n.Epoch {
		return n.errTopicGone()
	}
	return err
}

func (n *Node) errTopicGone() error {
	return backend.Errorf(backend.ErrGone, "the topic %s has been deleted", n.Queue.Topic)
}

func (a topics) makeTopic(ctx context.Context, call Call, _ *Node, name string) error {
	if err := layout.CheckTopic(name); err != nil {
		return badName(err, layout.MaxTopicName)
	}
	if backend.IsWaitingTopic(name) && a.backend.Capabilities().Policies != nil {
		return refusal.New(syscall.EINVAL, "such a name is kept for a topic's delayed messages", "choose one that starts differently")
	}
	return a.modes.create(ctx, call, name, func() error { return a.backend.EnsureTopic(ctx, name, a.newQueues) })
}

func (a topics) makeQueue(ctx context.Context, _ Call, dir *Node, name string) error {
	brokers := a.backend.Capabilities().BrokerQueues
	q, ok := parseQueueName(dir.Queue.Topic, name)
	if !ok || q.Broker != "" && !brokers {
		return refusal.New(syscall.EINVAL, "a queue's name is its number, with no sign or leading zero",
			fmt.Sprintf("choose a number from 0 to %d", backend.MaxQueues-1))
	}
	if brokers { // the topic must not grow for a name that will not be there afterwards
		first, err := a.backend.Queue(ctx, backend.Queue{Topic: q.Topic, Broker: q.Broker})
		if errors.Is(err, backend.ErrNotFound) {
			return refusal.New(syscall.EINVAL, err.Error(), "name the queue as <broker>.<n>, with one of the topic's brokers")
		}
		if err := a.backend.Capabilities().CheckManages(ctx, cmp.Or(q.Broker, first.Broker)); err != nil {
			return err
		}
	}
	return a.backend.EnsureTopic(ctx, q.Topic, int(q.ID)+1)
}

// generation makes a queue's messages a new file whenever its bytes have moved.
func (a topics) generation(ctx context.Context, s Scope) (int64, error) {
	info, err := a.backend.Queue(ctx, s.Queue)
	return info.Losses(), err
}

// statMessages gives the time even in a mount that does not measure the file.
func (a topics) statMessages(ctx context.Context, _ Caller, n *Node, attr Attr) Attr {
	if info, err := a.backend.Queue(ctx, n.Queue); err == nil && info.Epoch == n.Epoch && n.Viewer == 0 {
		return attr.modifiedAt(info.LastStored)
	}
	return attr
}

func (a topics) selectMessages(n *Node) (view.Selection, view.Rendering, error) {
	return view.Queue(n.screen(a.backend), n.Queue, view.Range{}), n.rendering(view.Lines), nil
}

// writeLines returns the write of a file in which each line is a message.
func writeLines(c *lines.Config) func(context.Context, *Node) (Writer, error) {
	return func(ctx context.Context, n *Node) (_ Writer, err error) {
		target := producer.Target{Path: n.Path, Topic: n.Queue.Topic}
		switch {
		case n.OneQueue:
			target.Queue = &n.Queue
		case n.Kind == "topic/key":
			target.Key = n.Name
		case n.Kind == "topic/tag":
			target.Tag = n.Name
		case n.Kind == kindDelay:
			if target.Delay, err = n.delay(); err != nil {
				return nil, err
			}
		}
		open := c.Open
		if n.JSON {
			open = c.OpenJSON
		}
		w, err := open(ctx, target)
		return lineWriter{w}, err
	}
}

type lineWriter struct{ *lines.Writer }

func (w lineWriter) WriteAt(ctx context.Context, p []byte, _ int64) error { return w.Write(ctx, p) }
