package group

import (
	"context"
	"errors"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/layout"
)

// sievePages is how many pages a sieve remembers. They take about 12 MiB, and cover 33 million messages.
const sievePages = 32 << 10

// A filter picks the messages that have one of some tags, or the dead letters and retries that came from a topic.
type filter struct {
	tags    []string
	origins []string
	key     string // tells filters apart
}

func tagFilter(tags []string) filter {
	return filter{tags: tags, key: "tags\x01" + strings.Join(tags, "\x01")} // no stored tag has that byte
}

// originFilter also passes what names one of the subscription's retry topics for POP, as a message that died there does.
func originFilter(id subID) filter {
	return filter{origins: append(layout.RetryTopics(id.group, id.topic)[1:], id.topic), key: "origin\x01" + id.path()}
}

func (f filter) passes(p layout.Properties) bool {
	if f.origins != nil {
		return slices.Contains(f.origins, string(deadletter.Origin(p)))
	}
	tag := p.Tag()
	return slices.ContainsFunc(f.tags, func(wanted string) bool { return wanted == string(tag) })
}

// A sieve finds the messages that pass a filter. A message never changes, so it remembers a bit
// for each. All subscriptions share it, and its methods may run concurrently.
type sieve struct {
	source backend.Reader
	pages  *lru.Cache[sieveKey, sievedPage]
}

type sieveKey struct {
	queue  backend.Queue
	epoch  backend.Epoch
	filter string
	page   int64
}

type sievedPage struct {
	known  span
	passed pageBits
}

func newSieve(source backend.Reader) *sieve {
	pages, _ := lru.New[sieveKey, sievedPage](sievePages) // it fails only for a size below 1
	return &sieve{source, pages}
}

// each yields, in order, the messages of a span that pass. They may have been deleted since they were first seen.
// A damaged message passes, so that it shows and can be removed.
func (s *sieve) each(ctx context.Context, q backend.Queue, epoch backend.Epoch, f filter, within span, yield func(span) bool) error {
	for within.len() > 0 {
		key := sieveKey{q, epoch, f.key, pageOf(within.From)}
		part := within.within(pageSpan(key.page))
		page, _ := s.pages.Get(key)
		if part.From < page.known.From || part.From > page.known.To {
			page = sievedPage{known: span{part.From, part.From}}
		}
		if page.known.To < part.To {
			err := s.extend(ctx, key, f, &page, part.To)
			if s.pages.Add(key, page); err != nil {
				return err
			}
		}
		for passed := range page.passed.within(part) {
			if !yield(passed) {
				return nil
			}
		}
		within.From = part.To
	}
	return nil
}

// all returns what each yields.
func (s *sieve) all(ctx context.Context, q backend.Queue, epoch backend.Epoch, f filter, within span) (passed spanSet, err error) {
	err = s.each(ctx, q, epoch, f, within, func(s span) bool {
		passed.add(s)
		return true
	})
	return passed, err
}

// extend reads a page up to an offset. The back end passes over other tags by their hashes, and each record that is left decides for itself.
func (s *sieve) extend(ctx context.Context, key sieveKey, f filter, page *sievedPage, to layout.QueueOffset) error {
	turn := budget.NewTurn(ctx)
	defer turn.End()
	batch := backend.Batch{SkipBodies: true, Admit: turn.Admit}
	for from := &page.known.To; *from < to; {
		if err := ctx.Err(); err != nil {
			return err
		}
		next, err := s.source.Read(turn, backend.Span{Queue: key.queue, Epoch: key.epoch, From: *from, To: to, Tags: f.tags}, &batch)
		switch _, damaged := errors.AsType[*backend.CorruptionError](err); {
		case damaged:
			page.passed.add(one(*from))
			next = *from + 1
		case errors.Is(err, backend.ErrGone):
			next = *from + 1
		case err != nil:
			return err
		case next <= *from:
			return backend.Errorf(backend.ErrUnavailable, "message %d of %s/%s cannot be read yet", *from, key.queue.Topic, key.queue.Name())
		default:
			for _, item := range batch.Items {
				if f.passes(item.Properties()) {
					page.passed.add(one(item.QueueOffset()))
				}
			}
		}
		*from = next
	}
	return nil
}
