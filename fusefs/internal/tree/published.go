package tree

import (
	"context"
	"errors"
	"sync"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/view"
)

// publishedReader reads a file that has left its inbox from the message that it has become. It serves one open.
type publishedReader struct {
	backend backend.Reader

	mu   sync.Mutex
	body Reader // nil until the first read
}

func (r *publishedReader) readAt(ctx context.Context, sent *producer.Sent, dst []byte, off int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.body == nil {
		text, err := view.Body.Open(ctx, r.backend, func(ctx context.Context) (backend.Item, error) { return r.load(ctx, sent) })
		if errors.Is(err, backend.ErrNotFound) {
			err = backend.Errorf(backend.ErrGone, "%v", err)
		}
		if err != nil {
			return 0, err
		}
		r.body = message{text}.NewReader(ctx)
	}
	return r.body.ReadAt(ctx, dst, off)
}

func (r *publishedReader) load(ctx context.Context, sent *producer.Sent) (backend.Item, error) {
	span, err := sent.Locate(ctx, r.backend, &backend.Batch{SkipBodies: true, Admit: budget.Admitter(ctx)})
	if err != nil {
		return backend.Item{}, err
	}
	read := backend.Batch{Admit: budget.Admitter(ctx)}
	if _, err := r.backend.Read(ctx, span, &read); err != nil {
		return backend.Item{}, err
	}
	if len(read.Items) == 0 {
		return backend.Item{}, backend.Errorf(backend.ErrGone, "the file's message has been deleted")
	}
	return read.Items[0], nil
}
