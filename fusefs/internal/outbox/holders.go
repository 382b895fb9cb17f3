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

// A holding says which message has a name, or last had it. A message that has been read keeps its name even if
// an older one comes back. The one that was waiting behind it is guarded: it cannot be acknowledged until it has been read,
// since that would most likely be a late rm for the first.
type holding struct {
	Message group.Ref
	Read    bool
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
	case h.Read || h.Guarded && h.GuardEnds.IsZero():
		n.Guarded = true
	case taken:
		n.Guarded, n.GuardEnds = true, h.TookAt.Add(unreadGuard)
	}
	return n
}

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

// The unexported methods below need the outbox's lock.

// holderIn is the chooser of an outbox.
func (b Box) holderIn(x *index, name string) *message {
	if h, ok := b.holders.Peek(nameKey{b.Root, name}); ok && x.all[h.Message] != nil {
		return x.all[h.Message]
	}
	return x.byName[name][0]
}

// holder returns the pending message that has a file name.
func (b Box) holder(ctx context.Context, name string) (group.Ref, error) {
	if h, ok := b.holders.Peek(nameKey{b.Root, name}); ok {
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

// NoteRead records that a program has read a message.
func (b Box) NoteRead(ctx context.Context, m group.Ref) {
	defer b.lock()()
	l, err := b.Sub.Find(ctx, m)
	if err != nil || l.FileName == "" {
		return
	}
	key := nameKey{b.Root, l.FileName}
	if h := b.holders.of(key, m); !h.Read || h.Alone {
		if holder, err := b.holder(ctx, l.FileName); err == nil && holder == m {
			h.Read, h.Alone = true, false // if it was taken, it has come back
			b.holders.put(key, h)
		}
	}
}

// take runs work that takes a pending message from its name. If final, that is the end of the message for the group.
func (b Box) take(ctx context.Context, m group.Ref, final bool, work func() error) error {
	l, err := b.Sub.Find(ctx, m)
	if err != nil {
		return err
	}
	if l.FileName == "" { // no other can have its name
		return work()
	}
	key, request := nameKey{b.Root, l.FileName}, handover.CallOf(ctx).Request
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
func (b Box) giveName(name string, m group.Ref) {
	key := nameKey{b.Root, name}
	if h, ok := b.holders.Peek(key); ok && h.Message != m && !h.Read {
		b.holders.put(key, holding{Message: m})
	} else {
		b.holders.put(key, h.next(m))
	}
}
