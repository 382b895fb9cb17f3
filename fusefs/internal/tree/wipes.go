package tree

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/inbox"
)

// wipeLasts is how long after its last call a program is taken to be still removing a subscription.
const wipeLasts = time.Minute

// wipes follows rm -r through subscriptions. It removes the messages, which acknowledges them, before it learns whether
// it may remove their directory. But it shows its intent first, by removing offset and lag, which are listed before them.
type wipes struct {
	mu   sync.Mutex
	seen map[wipe]time.Time
	kept *handover.Table[wipe, time.Time]
}

type wipe struct {
	Group, Topic string
	UID, Process uint32
}

var wipeStates = handover.Define[wipe, time.Time]("wipes")

func newWipes(log *handover.Log) *wipes {
	ws := &wipes{seen: map[wipe]time.Time{}, kept: wipeStates.In(log)}
	maps.Copy(ws.seen, ws.kept.All())
	return ws
}

// wipeOf goes by the caller's process, as a program may make each call on another thread.
// Where the process is hidden, the thread has to do.
func wipeOf(who Caller, n *Node) wipe {
	return wipe{n.Group, n.Queue.Topic, who.UID, cmp.Or(inbox.ProcessOf(who.PID), who.PID)}
}

// begin is the rm of offset or lag. Like that of any other fixed name, it changes nothing that shows.
func (ws *wipes) begin(_ context.Context, who Caller, n *Node) error {
	w := wipeOf(who, n)
	ws.mu.Lock()
	ws.expire()
	ws.see(w)
	ws.mu.Unlock()
	return ws.check(who, n)
}

// end is for a subscription that has been removed.
func (ws *wipes) end(group, topic string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.forget(func(w wipe) bool { return w.Group == group && w.Topic == topic })
}

// see needs mu.
func (ws *wipes) see(w wipe) {
	ws.seen[w] = time.Now()
	ws.kept.Put(w, ws.seen[w])
}

// forget needs mu.
func (ws *wipes) forget(over func(wipe) bool) {
	for w := range ws.seen {
		if over(w) {
			delete(ws.seen, w)
			ws.kept.Delete(w)
		}
	}
}

// expire needs mu.
func (ws *wipes) expire() {
	ws.forget(func(w wipe) bool { return time.Since(ws.seen[w]) > wipeLasts })
}

// underWay reports whether the caller is removing the subscription in which a node lies.
func (ws *wipes) underWay(who Caller, n *Node) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.expire(); len(ws.seen) == 0 {
		return false
	}
	w := wipeOf(who, n)
	_, began := ws.seen[w]
	if began {
		ws.see(w)
	}
	return began
}

// check keeps a member's rm -r, which is going to be refused, from acknowledging messages on its way.
func (ws *wipes) check(who Caller, n *Node) error {
	if who.Role != RoleOwner && ws.underWay(who, n) {
		return who.ownersOnly("remove subscriptions and groups")
	}
	return nil
}
