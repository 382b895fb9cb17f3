package outbox

import (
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
	// maxAhead is how far in the future a message's time may be put unasked.
	maxAhead = time.Minute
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
	// rsync takes a file of the same size and second for one that it has, and removes it unread. So if Newer is set,
	// the message's time is at least After, the second that follows the time with which the one before was read.
	Newer         bool
	After, ReadAs time.Time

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
	if h.Read {
		n.After = h.ReadAs.Truncate(time.Second).Add(time.Second)
	}
	switch taken := h.Took == h.Message && !h.TookAt.IsZero(); {
	case taken && h.Alone:
		n.Newer = n.After.Sub(h.TookAt) < maxAhead
	case h.Opened || h.Read || h.Guarded && h.GuardEnds.IsZero():
		n.Guarded = true
	case taken:
		n.Guarded, n.GuardEnds = true, h.TookAt.Add(unreadGuard)
	}
	return n
}

func (h holding) modTime(stored time.Time) time.Time {
	if h.Newer && h.After.After(stored) {
		return h.After
	}
	return stored
}

func (h holding) keepsName() bool { return h.Opened || h.Displaced }

func (h holding) guards(now time.Time) bool {
	return h.Guarded && !h.Read && (h.GuardEnds.IsZero() || now.Before(h.GuardEnds))
}

var holdings = handover.Define[nameKey, holding]("outbox names")

// holders has the holdings of the names that have been read or taken.
type holders struct {
	*recent[nameKey, holding]

	mu    sync.Mutex
	spent []spentName // oldest first
}

// A spentName was taken while no other message had it. Its holding is needed only for a replay.
type spentName struct {
	nameKey
	at time.Time
}

func newHolders(log *handover.Log) *holders {
	return &holders{recent: newRecent(holdings.In(log))}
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
