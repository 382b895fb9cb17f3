package fusefs

import (
	"context"
	"syscall"
	"time"

	"mqfs/internal/view"
)

// A selector reads a name in a directory of that scope. It reports whether the name means one message.
type selector func(s scope, name string) (selection view.Selection, single bool, err error)

// streamRow is a file that renders a selection, afresh for each open.
func streamRow(rendering func(scope) view.Rendering, choose func(n *node) (view.Selection, error)) *row {
	return &row{mode: modeFile, exclusive: true, hint: hintWrite, read: func(_ context.Context, n *node) (content, error) {
		selection, err := choose(n)
		if err != nil {
			return nil, err
		}
		return stream{view.NewStream(selection, rendering(n.scope))}, nil
	}}
}

// rangesRow is an at/ directory.
func (t *tree) rangesRow(choose selector) *row {
	return &row{mode: modeDir, cache: cacheFixed, hint: hintWrite, lookup: t.lookupBody(choose)}
}

// lookupBody resolves a name to one exact body, or to the lines of many.
func (t *tree) lookupBody(choose selector) lookupFunc {
	selectAgain := func(n *node) (view.Selection, error) {
		selection, _, err := choose(n.scope, n.name)
		return selection, err
	}
	many := streamRow(scope.lines, selectAgain)
	one := &row{mode: modeFile, hint: hintWrite, read: func(ctx context.Context, n *node) (content, error) {
		selection, err := selectAgain(n)
		if err != nil {
			return nil, err
		}
		body, err := view.First(ctx, selection, n.body())
		return text(body), err
	}}
	return func(ctx context.Context, dir *node, name string) (place, error) {
		selection, single, err := choose(dir.scope, name)
		if err != nil || !single {
			return dir.below(many), err
		}
		body, err := view.First(ctx, selection, dir.body())
		p := dir.below(one)
		p.known.size = int64(len(body))
		return p, err
	}
}

func (t *tree) selectID(_ scope, name string) (view.Selection, bool, error) {
	return view.ID(t.backend, name), true, nil
}

func (t *tree) selectQueueRange(s scope, name string) (view.Selection, bool, error) {
	r, err := parseRange(name)
	return view.Queue(t.backend, s.queue, r), r.Single(), err
}

func (t *tree) selectTopicRange(s scope, name string) (view.Selection, bool, error) {
	r, err := parseRange(name)
	if err == nil && r.HasOffsets() {
		err = refuse(syscall.EINVAL, "offsets belong to a queue, and a topic's ranges are times", "use queues/<n>/at/"+name)
	}
	return view.Topic(t.backend, s.queue.Topic, r), false, err
}

func parseRange(name string) (view.Range, error) {
	r, err := view.ParseRange(name, time.Now())
	if err != nil {
		return r, refuse(syscall.EINVAL, err.Error(), "name a range such as all, 42, 10..20, 15m, 2026-12-25 or 2026-12-25T10:00..")
	}
	return r, nil
}
