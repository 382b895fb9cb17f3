package tree

import (
	"context"
	"errors"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"mqfs/backend"
)

const (
	// kindMoved is a name that answers only a stat, so that no worker can take its message a second time.
	kindMoved Kind = "moved"

	maxMoved = 1000
	// movedLasts keeps a later process with the same id from being taken for the one that made a move.
	movedLasts = time.Minute
)

// movedNames lets mv find a name where it has just put a message, though that has delayed, renamed or finished the message.
// GNU mv of several files looks at each after moving it, and fails if it has gone.
type movedNames struct{ byPath *lru.Cache[string, mover] }

type mover struct {
	Caller
	at time.Time
}

func newMovedNames() movedNames {
	byPath, _ := lru.New[string, mover](maxMoved) // which fails only for a size below 1
	return movedNames{byPath}
}

func movedRow() *row {
	return &row{
		mode: modeFile, membersRemove: true,
		open:   func(context.Context, Call, *Node) (File, error) { return File{}, backend.ErrNotFound },
		remove: func(context.Context, Caller, *Node) error { return backend.ErrNotFound },
		rename: func(context.Context, Call, *Node, *Node, string) error { return backend.ErrNotFound },
	}
}

// note passes on the result of a move.
func (ms movedNames) note(who Caller, toDir *Node, name string, err error) error {
	if err == nil {
		ms.byPath.Add(toDir.PathTo(name), mover{who, time.Now()})
	}
	return err
}

// fillIn completes a lookup that has found nothing. It does so only while the mv runs, so the next command sees the truth.
func (ms movedNames) fillIn(n *Node, err error) error {
	if !errors.Is(err, backend.ErrNotFound) {
		return err
	}
	if by, ok := ms.byPath.Peek(n.Path); !ok || time.Since(by.at) > movedLasts || programOf(by.Caller) != "mv" {
		return err
	}
	n.setKind(kindMoved)
	return nil
}
