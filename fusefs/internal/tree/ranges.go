package tree

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/view"
)

// ranges is the area of at/ and ids/, where a file's name selects its messages.
type ranges struct {
	backend backend.Reader
	errors  *monitor.ErrorLog
	erase   func(context.Context, Caller, *Node) error
}

func (a ranges) rows() table {
	return table{
		"at":         {mode: modeDir, cache: cacheFixed, hint: hintWrite, each: "at/range", lookup: a.lookupRange, remove: ignore, grows: wholeRange},
		"at/range":   {mode: modeFile, exclusive: true, hint: hintWrite, selects: a.selectRange, grows: wholeRange},
		"at/message": {mode: modeFile, ofEpoch: true, hint: hintWrite, read: a.readMessage},
		"ids":        {mode: modeDir, cache: cacheFixed, hint: hintWrite, each: "id", lookup: a.lookupMessage},
		"id":         {mode: modeFile, hint: hintWrite, read: a.readMessage, remove: a.erase},
	}
}

// wholeRange is the name of the range that a topic's messages links to.
const wholeRange = "all"

// dotFile matches what tools such as rg and git look for in every directory. Nobody means it as a range.
var dotFile = regexp.MustCompile(`^\.[A-Za-z]`)

func (a ranges) lookupRange(ctx context.Context, dir, n *Node) error {
	if dotFile.MatchString(n.Name) {
		return backend.ErrNotFound
	}
	r, err := parseRange(n)
	if err == nil && n.OneQueue && r.Single() {
		n.setKind("at/message")
		err = a.lookupMessage(ctx, dir, n)
	}
	if err == nil || errors.Is(err, backend.ErrNotFound) {
		a.noticeUnixTime(ctx, n, r)
	}
	return err
}

// noticeUnixTime adds a row to errors if a queue's range has taken a time for an offset, as nothing else would show that.
func (a ranges) noticeUnixTime(ctx context.Context, n *Node, r view.Range) {
	if _, suspect := r.UnixTime(0); !suspect {
		return
	}
	info, err := a.backend.Queue(ctx, n.Queue)
	if asTime, found := r.UnixTime(info.Next); found && err == nil {
		a.errors.Notice(n.Path, fmt.Sprintf("a bare number is an offset, and this queue ends at %d", info.Next), "for a Unix time, write "+asTime)
	}
}

func (a ranges) lookupMessage(ctx context.Context, _, n *Node) error {
	selection, err := a.selection(n)
	if err == nil {
		n.Size, err = view.WholeSize(ctx, selection, n.rendering(view.Body), n.rendering(view.Lines))
	}
	return err
}

func (a ranges) readMessage(ctx context.Context, n *Node) (Content, error) {
	selection, err := a.selection(n)
	if err != nil {
		return nil, err
	}
	body, err := view.Whole(ctx, selection, n.rendering(view.Body), n.rendering(view.Lines))
	return message{body}, err
}

func (a ranges) selectRange(n *Node) (view.Selection, view.Rendering, error) {
	selection, err := a.selection(n)
	return selection, n.rendering(view.Lines), err
}

// selection reads a name anew for each use, since an age counts from then.
func (a ranges) selection(n *Node) (view.Selection, error) {
	if n.Kind == "id" {
		return view.ID(n.screen(a.backend), n.Name), nil
	}
	r, err := parseRange(n)
	if n.OneQueue {
		return view.Queue(n.screen(a.backend), n.Queue, r), err
	}
	return view.Topic(n.screen(a.backend), n.Queue.Topic, r), err
}

func parseRange(n *Node) (view.Range, error) {
	r, err := view.ParseRange(n.Name, time.Now())
	switch {
	case err != nil:
		return r, refusal.New(syscall.EINVAL, err.Error(), "name a range such as all, 42, 10..20, 15m, 2026-12-25 or 2026-12-25T10:00..")
	case n.OneQueue || !r.HasOffsets():
		return r, nil
	}
	remedy := "use queues/<n>/at/" + n.Name
	if asTime, found := r.UnixTime(0); found {
		remedy += ", or for a Unix time, write " + asTime
	}
	return r, refusal.New(syscall.EINVAL, "offsets belong to a queue, and a topic's ranges are times", remedy)
}
