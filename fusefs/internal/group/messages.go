package group

import (
	"cmp"
	"context"
	"errors"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/layout"
)

// Label is what a listing shows of a message. A damaged one has a name without a key, and no time.
type Label struct {
	Offset   layout.QueueOffset
	Name     string
	FileName string // Name, if it has no key
	Stored   time.Time
	Cause    deadletter.Cause // of a dead letter
	bodySize int64            // negative if it takes inflating to tell
}

// Format is a way to show messages.
type Format struct {
	// Name tells formats apart.
	Name string
	// Append adds one message to dst.
	Append func(dst []byte, item backend.Item) ([]byte, error)
	// Long, if set, returns the same bytes for a message that need not stay in memory, and nil for any other.
	Long func(item backend.Item) budget.Text
	// Size, if set, returns their length at less cost than Append. With skipped bytes of its body left out of the item, it may not know.
	Size func(ctx context.Context, item backend.Item, skipped int) (size int64, known bool)
	// Verbatim says that Append gives the body and nothing else.
	Verbatim bool
	// WithAttempts, if set, gives the format in which a feed shows a message that has had so many.
	WithAttempts func(n int) Format
}

func (f *Format) after(attempts int) Format {
	if f.WithAttempts == nil {
		return *f
	}
	return f.WithAttempts(attempts)
}

// A messageReader reads the messages of a topic, whatever has become of them in a group.
type messageReader struct {
	source   backend.Reader
	epoch    backend.Epoch
	letters  *letterSource
	name     func(m Ref, key string) string
	fileName func(key string) string

	// The caches spare listings and stat calls from reading messages again. All subscriptions share them.
	labels *lru.Cache[messageKey, Label]
	sizes  *lru.Cache[sizeKey, int64]
}

// A messageKey names a message even if its topic is deleted and made anew.
type messageKey struct {
	Ref
	epoch backend.Epoch
}

type sizeKey struct {
	messageKey
	format string
}

func newMessageReader(source backend.Reader, o Options) messageReader {
	labels, _ := lru.New[messageKey, Label](4 * maxPending) // it fails only for a size below 1
	sizes, _ := lru.New[sizeKey, int64](4 * maxPending)
	return messageReader{source: source, name: o.Name, fileName: o.FileName, labels: labels, sizes: sizes}
}

// locate returns where the back end has the messages of one of the subscription's queues.
func (r *messageReader) locate(q backend.Queue) (backend.Queue, backend.Epoch) {
	if isRetryQueue(q) {
		return r.letters.queueOf(q), backend.Epoch(r.letters.epoch.Load())
	}
	return q, r.epoch
}

// keyOf keeps a retry queue's own name, as its labels differ from those of a subscription to the dead-letter topic.
func (r *messageReader) keyOf(m Ref) messageKey {
	source, epoch := r.locate(m.Queue)
	m.Queue.Topic = source.Topic
	return messageKey{m, epoch}
}

// read may pass over the messages that have none of the tags, if there are any.
func (r *messageReader) read(ctx context.Context, q backend.Queue, s span, into *backend.Batch, tags ...string) (layout.QueueOffset, error) {
	q, epoch := r.locate(q)
	return r.source.Read(ctx, backend.Span{Queue: q, Epoch: epoch, From: s.From, To: s.To, Tags: tags}, into)
}

// Item reads a message.
func (r *messageReader) Item(ctx context.Context, m Ref) (backend.Item, error) {
	return r.itemIn(ctx, m, &backend.Batch{Admit: budget.Admitter(ctx)})
}

func (r *messageReader) itemIn(ctx context.Context, m Ref, batch *backend.Batch) (backend.Item, error) {
	if _, err := r.read(ctx, m.Queue, one(m.Offset), batch); err != nil {
		return backend.Item{}, err
	}
	if len(batch.Items) == 0 {
		return backend.Item{}, backend.Errorf(backend.ErrNotFound, "there is no message %d", m.Offset)
	}
	return batch.Items[0], nil
}

// Read renders an Item.
func (r *messageReader) Read(ctx context.Context, m Ref, f Format) ([]byte, error) {
	item, err := r.Item(ctx, m)
	if err != nil {
		return nil, err
	}
	return f.Append(nil, item)
}

// Size returns the length of what Read gives, or 0 if the message cannot be read.
// It reads the body only if that has to be inflated or escaped.
func (r *messageReader) Size(ctx context.Context, m Ref, f Format) int64 {
	if f.Verbatim {
		if size := r.storedSize(ctx, m); size >= 0 {
			return size
		}
	}
	key := sizeKey{r.keyOf(m), f.Name}
	if size, ok := r.sizes.Get(key); ok {
		return size
	}
	size, err := r.renderedSize(ctx, m, f)
	if err == nil {
		r.sizes.Add(key, size)
	}
	return size
}

func (r *messageReader) renderedSize(ctx context.Context, m Ref, f Format) (int64, error) {
	turn := budget.NewTurn(ctx)
	defer turn.End()
	for batch := (backend.Batch{SkipBodies: f.Size != nil, Admit: turn.Admit}); ; batch.SkipBodies = false {
		item, err := r.itemIn(turn, m, &batch)
		if err != nil {
			return 0, err
		}
		if f.Size != nil {
			if size, known := f.Size(turn, item, batch.Skipped); known {
				return size, nil
			}
		}
		if batch.Skipped == 0 {
			text, err := f.Append(nil, item)
			return int64(len(text)), err
		}
	}
}

func (r *messageReader) storedSize(ctx context.Context, m Ref) int64 {
	if l, ok := r.labels.Get(r.keyOf(m)); ok {
		return l.bodySize
	}
	batch := backend.Batch{SkipBodies: true}
	item, err := r.itemIn(ctx, m, &batch)
	if err != nil {
		return 0
	}
	return bodySize(item, &batch)
}

// Label returns the label of a message, whether or not it is pending.
func (r *messageReader) Label(ctx context.Context, m Ref) (found Label, err error) {
	err = r.eachLabel(ctx, m.Queue, one(m.Offset), new(backend.Batch), func(l Label) { found = l }, func(span, []backend.Item) {})
	if err == nil && found.Name == "" {
		err = backend.ErrNotFound
	}
	return found, err
}

// eachLabel yields the labels of those messages of a span that still exist, reading only what is not cached.
// It calls incomplete for a read that has passed over some offsets.
func (r *messageReader) eachLabel(ctx context.Context, q backend.Queue, s span, batch *backend.Batch, yield func(Label), incomplete func(span, []backend.Item)) error {
	batch.SkipBodies = true
	keep := func(l Label, key []byte) {
		m := Ref{q, l.Offset}
		l.Name = r.name(m, string(key))
		l.FileName = cmp.Or(r.fileName(string(key)), l.Name)
		r.labels.Add(r.keyOf(m), l)
		yield(l)
	}
	for s.len() > 0 {
		if l, ok := r.labels.Get(r.keyOf(Ref{q, s.From})); ok {
			yield(l)
			s.From++
			continue
		}
		next, err := r.read(ctx, q, s, batch)
		switch _, damaged := errors.AsType[*backend.CorruptionError](err); {
		case damaged:
			keep(Label{Offset: s.From, Cause: deadletter.Cause{Reason: deadletter.Unknown}}, nil)
			next = s.From + 1
		case errors.Is(err, backend.ErrGone):
			next = s.From + 1
		case err != nil || next <= s.From:
			return err
		default:
			for _, item := range batch.Items {
				l := Label{Offset: item.QueueOffset(), Stored: time.UnixMilli(item.Stored()), bodySize: bodySize(item, batch)}
				if isRetryQueue(q) {
					l.Cause = deadletter.CauseOf(item.Record)
				}
				keep(l, firstKey(item))
			}
			if read := (span{s.From, next}); int64(len(batch.Items)) < read.len() {
				incomplete(read, batch.Items)
			}
		}
		s.From = next
	}
	return nil
}

// bodySize is negative for a compressed body.
func bodySize(item backend.Item, from *backend.Batch) int64 {
	if item.SysFlag()&layout.FlagCompressed != 0 {
		return -1
	}
	return int64(len(item.StoredBody()) + from.Skipped)
}

func firstKey(item backend.Item) []byte {
	for key := range item.Properties().Keys() {
		return key
	}
	return nil
}
