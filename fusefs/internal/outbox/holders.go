package outbox

import (
	"context"
	"sync"
	"syscall"
	"time"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/fusefs/internal/refusal"
)

const (
	// unreadGuard is how long a guard lasts if nobody read the message before. A consumer that goes by names alone never will.
	unreadGuard = 5 * time.Second
	// replayWindow is how long after a request a successor might have to serve it again.
	replayWindow = time.Minute
)

var errUnread = refusal.New(syscall.ENOENT, "the file that had this name has gone, and nobody has read the one that has it now",
	"read it first; to discard it unread, rm it in pending/")

type nameKey struct {
	ownfiles.Root
	Name string
}

// A holding says which message has a name, or last had it. The one that comes next is guarded: it cannot be
// acknowledged until it has been read, since that would most likely be a late rm for the first.
// A claim's path has a holding too, under the claim's name. It stays behind if the claim times out.
type holding struct {
	Message group.Ref
	// Opened means that it keeps the name even if an older message comes back.
	Opened, Read bool
	// Displaced means that it shows under its name in pending/.
	Displaced bool
	// A guard lasts until GuardEnds, or with a zero time for good.
	Guarded   bool
	GuardEnds time.Time

	// These describe the last request that took a message from the name.
	Request uint64
	Took    group.Ref
	TookAt  time.Time
	Alone   bool // no other was waiting
}

// next returns the holding of a message that has the name now.
func (h holding) next(m group.Ref) holding {
	if h.Message == m {
		return h
	}
	n := holding{Message: m, Request: h.Request, Took: h.Took}
	switch taken := h.Took == h.Message && !h.TookAt.IsZero(); {
	case taken && h.Alone:
	case h.Opened || h.Read || h.Guarded && h.GuardEnds.IsZero():
		n.Guarded = true
	case taken:
		n.Guarded, n.GuardEnds = true, h.TookAt.Add(unreadGuard)
	}
	return n
}

func (h holding) keepsName() bool { return h.Opened || h.Displaced }

func (h holding) guards(now time.Time) bool {
	return h.Guarded && !h.Read && (h.GuardEnds.IsZero() || now.Before(h.GuardEnds))
}

var holdings = handover.Define[nameKey, holding]("outbox names")

// holders has the holdings of the names that have been read or taken.
type holders struct {
	*recent[nameKey, holding]
	now func() time.Time

	mu    sync.Mutex
	spent []spentName // oldest first
}

// A spentName was taken while no other message had it. Its holding is needed only for a replay.
type spentName struct {
	nameKey
	at time.Time
}

func newHolders(log *handover.Log, now func() time.Time) *holders {
	return &holders{recent: newRecent(holdings.In(log)), now: now}
}

func (hs *holders) of(key nameKey, m group.Ref) holding {
	h, _ := hs.Peek(key)
	return h.next(m)
}

// spend frees the holdings that are no longer needed, which would slow a reload.
func (hs *holders) spend(key nameKey, at time.Time) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.spent = append(hs.spent, spentName{key, at})
	for ; len(hs.spent) > maxRecent || at.Sub(hs.spent[0].at) > replayWindow; hs.spent = hs.spent[1:] {
		if h, _ := hs.Peek(hs.spent[0].nameKey); h.Alone && h.TookAt.Equal(hs.spent[0].at) {
			hs.Remove(hs.spent[0].nameKey)
		}
	}
}

func (hs *holders) forget(matches func(ownfiles.Root) bool) {
	hs.removeIf(func(k nameKey) bool { return matches(k.Root) })
}

// Unpin lets the oldest message of each name show again, after the group has been moved.
func (s *Service) Unpin(r ownfiles.Root) {
	defer Box{Service: s, Root: r}.lock()()
	for _, key := range s.holders.Keys() {
		if h, _ := s.holders.Peek(key); key.Root == r && h.keepsName() {
			h.Opened, h.Displaced = false, false
			s.holders.put(key, h)
		}
	}
	s.indexes.forget(func(other ownfiles.Root) bool { return other == r })
}

// The unexported methods below need the outbox's lock.

func (b Box) key(name string) nameKey { return nameKey{b.Root, name} }

// holderIn is the chooser of an outbox.
func (b Box) holderIn(x *index, name string) *message {
	if h, ok := b.holders.Peek(b.key(name)); ok && h.keepsName() && x.all[h.Message] != nil {
		return x.all[h.Message]
	}
	return x.byName[name][0]
}

// holder returns the pending message that has a file name.
func (b Box) holder(ctx context.Context, name string) (group.Ref, error) {
	if h, ok := b.holders.Peek(b.key(name)); ok && h.keepsName() {
		if _, err := b.Sub.Find(ctx, h.Message); !isMissing(err) {
			return h.Message, err
		}
	}
	if known := b.indexes.get(b.Root).byName[name]; len(known) > 0 {
		if _, err := b.Sub.Find(ctx, known[0].Ref); !isMissing(err) {
			return known[0].Ref, err
		}
	}
	x, err := b.refreshFor(ctx, name, 0)
	if err != nil {
		return group.Ref{}, err
	}
	if len(x.byName[name]) == 0 {
		return group.Ref{}, errNoEntry
	}
	return x.byName[name][0].Ref, nil
}

// NoteOpen records that a program has opened a message, or with read set, that it has read it.
func (b Box) NoteOpen(ctx context.Context, m group.Ref, read bool) {
	defer b.lock()()
	l, err := b.Sub.Label(ctx, m)
	if err != nil {
		return
	}
	if _, claim := b.Sub.Fate(m); claim != "" {
		for _, key := range []nameKey{b.key(claim), b.key(l.FileName)} { // the latter counts if it is put back
			if h, _ := b.holders.Peek(key); read && h.Message == m && !h.Read {
				h.Read = true
				b.holders.put(key, h)
			}
		}
	} else if holder, err := b.holder(ctx, l.FileName); err == nil && holder == m {
		if h := b.holders.of(b.key(l.FileName), m); !h.Opened || read && !h.Read {
			h.Opened, h.Read, h.Alone = true, h.Read || read, false // if it was taken, it has come back
			b.holders.put(b.key(l.FileName), h)
		}
	}
}

// take runs work that takes a pending message from its name. If final, that is the end of the message for the group.
func (b Box) take(ctx context.Context, m group.Ref, final bool, work func() error) error {
	l, err := b.Sub.Find(ctx, m)
	if err != nil {
		return err
	}
	key, request := b.key(l.FileName), handover.CallOf(ctx).Request
	before := b.holders.of(key, m)
	switch {
	case request != 0 && request == before.Request && before.Took != m: // the last process has served it
		return nil
	case final && before.guards(b.Now()):
		return errUnread
	}
	x, err := b.refreshFor(ctx, l.FileName, 1)
	if err != nil {
		return err
	}
	h := before
	h.Opened, h.Displaced = false, false
	h.Request, h.Took, h.TookAt, h.Alone = request, m, b.Now(), !x.shared[l.FileName] && !x.window.Full
	b.holders.put(key, h) // first, or a successor could take the next message too
	if err := work(); err != nil {
		b.holders.put(key, before)
		return err
	}
	if h.Alone {
		b.holders.spend(key, h.TookAt)
	}
	return nil
}

// giveName has a message that is about to be pending again replace whichever has its name, as a rename does.
func (b Box) giveName(name string, m group.Ref, displaced bool) {
	old, _ := b.holders.Peek(b.key(name))
	h := old.next(m)
	if old.Message != m && !old.Opened && !old.Read { // nobody can mean the other
		h.Guarded = false
	}
	h.Opened, h.Displaced, h.Alone = true, displaced, false
	b.holders.put(b.key(name), h)
}

// claim runs work that gives a message a claim of that name. If another's claim of that name has timed out,
// its worker may still be going to remove the file.
func (b Box) claim(name string, m group.Ref, work func() error) error {
	old, had := b.holders.Peek(b.key(name))
	h := holding{Message: m, Guarded: had && (old.Message != m || old.guards(b.Now()))}
	if err := work(); err != nil {
		return err
	}
	b.holders.put(b.key(name), h)
	return nil
}

// endClaim runs work that takes a claimed message from its path. If final, that is the end of the message for the group.
func (b Box) endClaim(ctx context.Context, e Entry, final bool, work func() error) error {
	if h, _ := b.holders.Peek(b.key(e.Claim)); final && h.Message == e.Message && h.guards(b.Now()) {
		return errUnread
	}
	b.vacate(ctx, pathOf(e.Claim))
	err := work()
	if err == nil {
		b.holders.Remove(b.key(e.Claim))
	}
	return err
}
