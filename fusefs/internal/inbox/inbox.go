// Package inbox keeps the files and folders of inboxes, in which each file becomes one message.
//
// A file is a draft with a name, and is published at its last close, unless it stays. Such a file outlasts restarts.
// A held file stays until something releases it: its name says that it is not whole, or it waits for its marker,
// a second file whose name says that the first is. A resting file stays until it has not changed for a while.
// A published name lingers for a few seconds: it is not listed, but it can be looked up and read.
//
// A call first changes names, under nameTable.mu and without waiting for the disk. It then calls update,
// which saves or publishes each changed node under its inode's mu. That is taken before nameTable.mu.
package inbox

import (
	"fmt"
	"sync"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/settings"
)

type Config struct {
	Producer *producer.Producer
	Drafts   *draft.Store
	// Async means that a close does not wait for the disk.
	Async bool
	// Settings has each topic's quiet, hold and marker.
	Settings *settings.Store
	// Notice is told of a call that has succeeded, but probably not as its caller meant.
	Notice func(path, cause, remedy string)
	// Now is the clock; nil is time.Now.
	Now func() time.Time
	// Died reports whether a thread, which waits for the mount, belongs to a process that has failed. nil asks /proc.
	Died func(thread uint32) bool
	// ProcessOf returns the process of a thread, or 0 if that has gone or cannot be seen. nil asks /proc.
	ProcessOf func(thread uint32) uint32
	// Report is told of failures that no caller can receive.
	Report func(path string, err error)
	// Handover, if set, keeps the open files and lingering names for a successor.
	Handover *handover.Log
}

// ID names the inbox of a topic or, if Pinned, of one queue.
type ID struct {
	Queue  backend.Queue
	Pinned bool
	Epoch  backend.Epoch
}

func (id ID) path() string {
	if id.Pinned {
		return fmt.Sprintf("topics/%s/queues/%s/inbox", id.Queue.Topic, id.Queue.Name())
	}
	return "topics/" + id.Queue.Topic + "/inbox"
}

// Set is all the inboxes of a mount. Its methods, and those of its nodes, may run concurrently.
type Set struct {
	config *Config
	names  *nameTable
	roots  map[string]map[ID]*Node // by topic; guarded by names.mu

	restMu sync.Mutex // held for one batch of rested files; taken before any inode's mu

	// The files of the last process, from Restore until Settle.
	inherited       []*Node
	bySerial, byIno map[uint64]*Node
}

func NewSet(c Config) *Set {
	if c.Now == nil {
		c.Now = time.Now
	}
	if c.Died == nil {
		c.Died = died
	}
	if c.ProcessOf == nil {
		c.ProcessOf = ProcessOf
	}
	return &Set{config: &c, names: newNameTable(&c), roots: map[string]map[ID]*Node{}}
}

// Reader returns the back end from which a published name reads its bytes.
func (s *Set) Reader() backend.Reader { return s.config.Producer.Reader() }

// Root returns an inbox's own folder.
func (s *Set) Root(id ID) *Node {
	s.names.mu.Lock()
	defer s.names.mu.Unlock()
	topic := id.Queue.Topic
	if !id.Pinned {
		id.Queue = backend.Queue{Topic: topic}
	}
	roots := s.roots[topic]
	if roots[id] == nil {
		put(&roots, id, &Node{config: s.config, names: s.names, inode: new(inode), folder: true, inbox: &id})
		s.roots[topic] = roots
	}
	return roots[id]
}

// ExpireNames frees the memory of the names that have lingered long enough.
func (s *Set) ExpireNames() {
	s.names.mu.Lock()
	defer s.names.mu.Unlock()
	s.names.lingering.expire()
}

// DeleteTopic calls remove, which deletes a topic, and removes the topic's inboxes.
// It refuses while files stay in them, as those were acknowledged and nobody has asked to delete them.
func (s *Set) DeleteTopic(topic string, remove func() error) error {
	err := s.names.locked(func() error {
		for _, root := range s.roots[topic] {
			for _, n := range root.subtree() {
				if state := n.state(); state != "" {
					return &NameError{syscall.ENOTEMPTY, fmt.Sprintf("the topic still has the %s file %s", state, n.address().path()), "use rm -r to delete its files too"}
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := remove(); err != nil {
		return err
	}
	var removed []*Node
	s.names.mu.Lock()
	for id, root := range s.roots[topic] {
		if s.config.Producer.IsDeleted(topic, id.Epoch) { // a new topic may have the name by now
			removed = append(removed, root.subtree()...)
			delete(s.roots[topic], id)
		}
	}
	for _, n := range removed {
		n.remove()
	}
	if len(s.roots[topic]) == 0 {
		delete(s.roots, topic)
	}
	s.names.mu.Unlock()
	return update(true, removed...)
}
