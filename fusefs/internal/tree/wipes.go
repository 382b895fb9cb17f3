package tree

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"mqfs/fusefs/internal/inbox"
)

// wipeLasts is how long after its start a program is taken to be still removing a subscription.
const wipeLasts = time.Minute

// wipes follows rm -r through subscriptions. It removes the messages, which acknowledges them, before it learns whether
// it may remove their directory. But it shows its intent first, by removing offset and lag, which are listed before them.
type wipes struct {
	mu    sync.Mutex
	began map[wipe]time.Time
}

type wipe struct {
	group, topic string
	uid, process uint32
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
	if ws.expire(); ws.began == nil {
		ws.began = map[wipe]time.Time{}
	}
	ws.began[w] = time.Now()
	ws.mu.Unlock()
	return ws.check(who, n)
}

// end is for a subscription that has been removed.
func (ws *wipes) end(group, topic string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	maps.DeleteFunc(ws.began, func(w wipe, _ time.Time) bool { return w.group == group && w.topic == topic })
}

// expire needs mu.
func (ws *wipes) expire() {
	maps.DeleteFunc(ws.began, func(_ wipe, began time.Time) bool { return time.Since(began) > wipeLasts })
}

// underWay reports whether the caller is removing the subscription in which a node lies.
func (ws *wipes) underWay(who Caller, n *Node) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.expire(); len(ws.began) == 0 {
		return false
	}
	_, began := ws.began[wipeOf(who, n)]
	return began
}

// check keeps a member's rm -r, which is going to be refused, from acknowledging messages on its way.
func (ws *wipes) check(who Caller, n *Node) error {
	if who.Role != RoleOwner && ws.underWay(who, n) {
		return who.ownersOnly("remove subscriptions and groups")
	}
	return nil
}
