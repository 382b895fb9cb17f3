package view

import (
	"fmt"
	"sync"

	"mqfs/engine"
)

// Rendering is how messages look in a file.
type Rendering struct {
	header string
	// render appends one message, or on an error nothing. It must give the same bytes every time.
	render func(dst []byte, item *engine.Item) ([]byte, error)
}

var (
	// Lines gives each body, followed by a newline unless it ends in one.
	Lines = Rendering{render: appendLine}
	// Body gives each body exactly.
	Body = Rendering{render: appendBody}
)

// Append appends one message, or on an error nothing.
func (r Rendering) Append(dst []byte, item engine.Item) ([]byte, error) {
	// A pointer to the argument would move it to the heap.
	held := heldItems.Get().(*engine.Item)
	*held = item
	dst, err := r.render(dst, held)
	*held = engine.Item{}
	heldItems.Put(held)
	return dst, err
}

var heldItems = sync.Pool{New: func() any { return new(engine.Item) }}

func appendLine(dst []byte, item *engine.Item) ([]byte, error) {
	out, err := appendBody(dst, item)
	if err == nil && (len(out) == len(dst) || out[len(out)-1] != '\n') {
		out = append(out, '\n')
	}
	return out, err
}

func appendBody(dst []byte, item *engine.Item) ([]byte, error) {
	out, err := item.AppendBody(dst)
	if err != nil {
		return dst, unreadableBody(err, item)
	}
	return out, nil
}

func unreadableBody(err error, item *engine.Item) error {
	q := engine.Queue{Topic: string(item.Topic()), ID: item.QueueID()}
	err = fmt.Errorf("message %d of %s/%d cannot be read: %w", item.QueueOffset(), q.Topic, q.ID, err)
	return goOn(err, q, item.QueueOffset())
}
