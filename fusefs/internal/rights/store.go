package rights

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/internal/journal"
)

// followerLag is longer than a read-only store goes on showing the messages of a deleted topic.
const followerLag = 2 * time.Second

// Config is what a Store needs.
type Config struct {
	State    *backend.State // nil if there is none, and so no rights
	ReadOnly bool           // another process writes the journal
	// Group is that of a topic whose rights have never been set.
	Group uint32
	// Upgrade, if set, keeps the releases that know nothing of rights from opening the state directory.
	Upgrade func() error
}

// Store has the rights of a mount's topics. Its methods may run concurrently.
type Store struct {
	config  Config
	journal *journal.Whole[row]
	latest  atomic.Pointer[table]

	changeMu sync.Mutex
}

// Load reads the rights. If it cannot, every topic is closed to the members until it can, and Err says why.
func Load(c Config) *Store {
	s := &Store{config: c}
	s.latest.Store(newTable(new(journal.Reading[row]), false))
	if c.State != nil {
		s.journal = journal.OpenWhole[row](cmp.Or(c.State.Spare, c.State.FS), filepath.Join(c.State.Dir, "rights.journal"), c.ReadOnly)
	}
	return s
}

func (s *Store) table() *table {
	t := s.latest.Load()
	if s.journal == nil {
		return t
	}
	if now := s.journal.Read(); now != t.Reading || t.lagging != nil {
		t = newTable(now, s.config.ReadOnly)
		s.latest.Store(t)
	}
	return t
}

// Err says why the rights cannot be read, if so.
func (s *Store) Err() error { return s.table().unreadable() }

// InUse reports whether any member may be refused anything.
func (s *Store) InUse() bool { return s.table().inUse() }

// For returns what a user may do now.
func (s *Store) For(u User) Access {
	if t := s.table(); t.inUse() {
		return Access{t, u}
	}
	return Access{}
}

// Of returns a topic's rights.
func (s *Store) Of(topic string) Rights {
	t := s.table()
	if t.Err != nil {
		return Rights{s.config.Group, 0o700}
	}
	return s.rowIn(t, topic).Rights
}

func (s *Store) rowIn(t *table, topic string) row {
	r, ok := t.Rows[topic]
	if !ok || r.Unset {
		r.Rights = s.initial()
	}
	return r
}

func (s *Store) initial() Rights { return Rights{s.config.Group, Open} }

// Change durably sets a topic's group or mode, or both. It first calls check, while no topic can be made.
func (s *Store) Change(topic string, group, mode *uint32, check func() error) error {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := check(); err != nil {
		return err
	}
	return s.update(topic, func(r row) row {
		r.Rights = Rights{*cmp.Or(group, &r.Group), *cmp.Or(mode, &r.Mode)}
		return r
	})
}

// Create gives a mode to the topic that create makes, unless that exists already.
func (s *Store) Create(topic string, mode uint32, exists func() (bool, error), create func() error) error {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if _, hasRow := s.table().Rows[topic]; !hasRow && mode == Open {
		return create()
	}
	if found, err := exists(); found || err != nil {
		return err
	}
	begin := func(r row) row { return r.succeededBy(Rights{s.config.Group, mode}, time.Now().UnixMilli()) }
	if mode != Open { // first, so that nobody can open the topic in between
		if err := s.update(topic, begin); err != nil {
			return err
		}
		return create()
	}
	if err := create(); err != nil { // a cluster may only seem to have lost the topic
		return err
	}
	return s.update(topic, begin)
}

// update needs changeMu.
func (s *Store) update(topic string, change func(row) row) error {
	t := s.table()
	if err := t.unreadable(); err != nil {
		return err
	}
	old := s.rowIn(t, topic)
	r := change(old)
	if r.Unset = r.Rights == s.initial(); r.equal(old) {
		return nil
	}
	if s.config.Upgrade != nil {
		if err := s.config.Upgrade(); err != nil {
			return fmt.Errorf("the format version cannot be raised for rights: %w", err)
		}
	}
	rows := map[string]row{}
	maps.Copy(rows, t.Rows)
	if rows[topic] = r; r.Unset && len(r.Earlier) == 0 {
		delete(rows, topic)
	}
	return s.journal.Replace(rows)
}
