package view

import (
	"cmp"
	"context"
	"errors"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/layout"
)

// Whole returns a selection's first record, without the header: a message in the rendering of one, or a batch's in that of many.
// If there is none, it returns backend.ErrNotFound.
func Whole(ctx context.Context, s Selection, one, many Rendering) (budget.Text, error) {
	var batch []byte
	text, err := one.Open(ctx, s.readsFrom().backend, func(ctx context.Context) (item backend.Item, err error) {
		if item, batch, err = readWhole(ctx, s, many); batch != nil {
			err = errBatch
		}
		return item, err
	})
	if !errors.Is(err, errBatch) {
		return text, err
	}
	return budget.NewBlob(batch, func(ctx context.Context) ([]byte, error) {
		_, again, err := readWhole(ctx, s, many)
		return again, err
	}), nil
}

// WholeSize returns the length of what Whole gives.
func WholeSize(ctx context.Context, s Selection, one, many Rendering) (int64, error) {
	turn := budget.NewTurn(ctx)
	defer turn.End()
	item, batch, err := readWhole(turn, s, many)
	if batch != nil || err != nil {
		return int64(len(batch)), err
	}
	return one.Size(s.readsFrom().backend, item)
}

var errBatch = errors.New("the record has several messages")

// readWhole returns the one message of a selection's first record, or else the text of all that it has.
func readWhole(ctx context.Context, s Selection, many Rendering) (only backend.Item, text []byte, err error) {
	c, err := s.start(ctx)
	if err != nil {
		return only, nil, err
	}
	items, err := c.next(ctx)
	if len(items) == 0 {
		return only, nil, cmp.Or(err, errNoMessage)
	} else if len(items) == 1 || items[1].ID() != items[0].ID() {
		return items[0], nil, nil
	}
	for i := 0; i < len(items) && items[i].ID() == items[0].ID() && err == nil; i++ {
		text, err = many.render(text, &items[i])
	}
	return only, text, err
}

// Open returns the text of the message that find gives. It calls find again later only if memory has run short.
func (r Rendering) Open(ctx context.Context, b backend.Reader, find func(context.Context) (backend.Item, error)) (budget.Text, error) {
	turn := budget.NewTurn(ctx)
	defer turn.End()
	item, err := find(turn)
	if err != nil {
		return nil, err
	}
	if large := r.LargeText(b, &item); large != nil {
		return budget.Snapshot(turn, large)
	}
	text, err := r.render(nil, &item)
	if err != nil {
		return nil, withBrokerName(err, b)
	}
	return budget.NewBlob(text, func(ctx context.Context) ([]byte, error) {
		item, err := find(ctx)
		if err != nil {
			return nil, err
		}
		return r.render(nil, &item)
	}), nil
}

// Size returns the length of an item's text.
func (r Rendering) Size(b backend.Reader, item backend.Item) (int64, error) {
	if large := r.LargeText(b, &item); large != nil {
		return large.Len(), nil
	}
	text, err := r.render(nil, &item)
	return int64(len(text)), withBrokerName(err, b)
}

// QuickSize is Size for an item that was read without its body. It knows the size only if the body's first 4 KiB tell it.
func (r Rendering) QuickSize(ctx context.Context, b backend.Reader, item backend.Item, bodySize int) (size int64, known bool) {
	records := b.Capabilities().Records
	if records == nil || r.sizeFromBodyStart == nil || compressed(&item) {
		return 0, false
	}
	bodyStart := make([]byte, min(bodySize, 4<<10))
	at, _ := layout.BodyBounds(item.Bytes())
	if records.ReadPart(ctx, item.LogOffset(), at, bodyStart) != nil {
		return 0, false
	}
	return r.sizeFromBodyStart(&item, bodyStart, bodySize)
}
