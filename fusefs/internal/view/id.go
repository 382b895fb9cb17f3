package view

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/layout"
)

// ID selects the message with that offset id or, failing that, with that UNIQ_KEY. Either id of a batch record selects all its messages.
// If there is none, reading it gives backend.ErrNotFound.
func ID(b backend.Reader, id string) Selection { return idSelection{newSource(b), id} }

type idSelection struct {
	source
	text string
}

func (s idSelection) start(ctx context.Context) (cursor, error) {
	keys := []string{s.text}
	if id, ok := layout.ParseID(s.text); ok {
		if items, err := getByID(ctx, s.backend, id); err != nil {
			return nil, err
		} else if len(items) > 0 {
			return s.cursorOf(items), nil
		}
		keys = slices.Compact(append(keys, strings.ToUpper(s.text)))
	}
	return s.startUnique(ctx, backend.KeyQuery{Keys: keys, Unique: true})
}

// startUnique picks the oldest match that a broker does not hold back, or else the newest: where the message has got to.
func (s idSelection) startUnique(ctx context.Context, query backend.KeyQuery) (cursor, error) {
	var held cursor
	for matches := (keyCursor{keySelection: keySelection{s.source, query}}); ; {
		items, err := matches.next(ctx)
		switch {
		case len(items) > 0:
		case held != nil && (err == nil || errors.Is(err, backend.ErrPartial)):
			return held, nil
		default:
			return nil, cmp.Or(err, errNoMessage)
		}
		for i, item := range items {
			if item.Held() {
				held = s.cursorOf(items[i : i+1]).clone()
				continue
			}
			end := i + 1
			for item.Holder != nil && query.Matches(*item.Holder) && end < len(items) && items[end].ID() == item.ID() {
				end++
			}
			return s.cursorOf(items[i:end]), nil
		}
	}
}

func (s idSelection) cursorOf(items []backend.Item) *idCursor {
	return &idCursor{backend: s.backend, id: items[0].ID(), first: items[0].QueueOffset(), last: items[len(items)-1].QueueOffset(), found: items}
}

// getByID returns the messages of the record with an offset id, if any.
func getByID(ctx context.Context, b backend.Reader, id layout.ID) ([]backend.Item, error) {
	batch := backend.Batch{Admit: budget.Admitter(ctx)}
	if _, err := b.Get(ctx, []layout.ID{id}, &batch); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(batch.Items, func(item backend.Item) bool { return item.ID() != id || !item.SysFlag().Queued() }), nil
}

type idCursor struct {
	backend     backend.Reader
	id          layout.ID
	first, last layout.QueueOffset // which of the record's messages
	found       []backend.Item     // what start read, so that the first cursor need not read it again
	done        bool
}

func (c *idCursor) next(ctx context.Context) (items []backend.Item, err error) {
	if c.done {
		return nil, nil
	}
	if items, c.found = c.found, nil; items == nil {
		items, err = getByID(ctx, c.backend, c.id)
		items = slices.DeleteFunc(items, func(item backend.Item) bool { return item.QueueOffset() < c.first || item.QueueOffset() > c.last })
	}
	if len(items) == 0 {
		return nil, cmp.Or(err, goneError("the message was"))
	}
	c.done = true
	return items, nil
}

func (c *idCursor) clone() cursor {
	copied := *c
	copied.found = nil
	return &copied
}

func (*idCursor) memory() int        { return 0 }
func (*idCursor) skipsDeleted() bool { return false }
