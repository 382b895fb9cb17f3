package view

import (
	"fmt"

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
