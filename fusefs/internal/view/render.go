package view

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/layout"
)

// Rendering is how messages look in a file.
type Rendering struct {
	header string // the text before the first message
	// render appends one message, or on an error nothing. It must give the same bytes every time.
	render func(dst []byte, item *backend.Item) ([]byte, error)
	// frame describes the same bytes for LargeText. It is called only for a body that is not compressed, and may be nil.
	frame func(item *backend.Item) frame
	// sizeFromBodyStart, if set, may know the size of such a message from an item without its body, and the body's first bytes.
	sizeFromBodyStart func(item *backend.Item, bodyStart []byte, bodySize int) (size int64, known bool)
	// form is set if a back end may keep the sizes.
	form render.Form
}

var (
	// Lines gives each body, followed by a newline unless it ends in one.
	Lines = Rendering{render: appendLine, frame: lineFrame, form: render.Lines}
	// Body gives each body exactly.
	Body = Rendering{render: appendBody, frame: func(*backend.Item) frame { return frame{} }}
)

// Append appends one message, or on an error nothing.
func (r Rendering) Append(dst []byte, item backend.Item) ([]byte, error) {
	// Passing &item to a function value would allocate for each message.
	pooled := itemPool.Get().(*backend.Item)
	*pooled = item
	dst, err := r.render(dst, pooled)
	*pooled = backend.Item{}
	itemPool.Put(pooled)
	return dst, err
}

var itemPool = sync.Pool{New: func() any { return new(backend.Item) }}

func appendLine(dst []byte, item *backend.Item) ([]byte, error) {
	out, err := appendBody(dst, item)
	if err == nil && (len(out) == len(dst) || out[len(out)-1] != '\n') {
		out = append(out, '\n')
	}
	return out, err
}

func lineFrame(item *backend.Item) frame {
	if bytes.HasSuffix(item.StoredBody(), []byte("\n")) {
		return frame{}
	}
	return frame{suffix: []byte("\n")}
}

func compressed(item *backend.Item) bool { return item.SysFlag()&layout.FlagCompressed != 0 }

// inflateMu lets only one big body inflate at a time. The budget cannot bound them, as their size is not known beforehand.
var inflateMu sync.Mutex

func appendBody(dst []byte, item *backend.Item) ([]byte, error) {
	const mayGrowLarge = 32 << 10
	if !compressed(item) {
		return append(dst, item.StoredBody()...), nil
	} else if item.Size() > mayGrowLarge {
		inflateMu.Lock()
		defer inflateMu.Unlock()
	}
	out, err := item.AppendBody(dst)
	if err != nil {
		return dst, &bodyError{backend.Queue{Topic: string(item.Topic()), ID: item.QueueID()}, item.QueueOffset(), item.StoreHost(), err}
	}
	return out, nil
}

// inflatedBody returns the body as it was produced, without a copy unless it is compressed.
func inflatedBody(item *backend.Item) ([]byte, error) {
	if compressed(item) {
		return appendBody(nil, item)
	}
	return item.StoredBody(), nil
}

// bodyError reports a message whose body cannot be inflated.
type bodyError struct {
	queue  backend.Queue
	offset layout.QueueOffset
	host   netip.AddrPort
	cause  error
}

func (e *bodyError) Unwrap() error { return e.cause }

func (e *bodyError) Error() string {
	return withResumeHint(fmt.Errorf("message %d of %s/%s cannot be read: %w", e.offset, e.queue.Topic, e.queue.Name(), e.cause), e.queue, e.offset).Error()
}

// withBrokerName completes the queue's name in a bodyError, since a record holds only its broker's address.
func withBrokerName(err error, b backend.Reader) error {
	if e, ok := errors.AsType[*bodyError](err); ok && b.Capabilities().Servers != nil {
		e.queue.Broker = "<broker>"
		for _, server := range b.Capabilities().Servers() {
			if server.Name != "" && server.Address == e.host.String() {
				e.queue.Broker = server.Name
			}
		}
	}
	return err
}
