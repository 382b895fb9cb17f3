package rights

import (
	"context"
	"errors"
	"slices"

	"mqfs/backend"
	"mqfs/layout"
)

// Screen returns a back end that passes over the records which the user may not see, as if they had never been stored.
func (a Access) Screen(b backend.Reader) backend.Reader {
	if a.ReadsAll() {
		return b
	}
	s := &screen{Reader: b, access: a, can: *b.Capabilities()}
	s.can.Extents = nil // they count every message
	if s.can.Files != nil {
		s.can.Files = screenedFiles{s.can.Files, a}
	}
	if s.can.RecentKeys != nil {
		s.can.RecentKeys = s.recentKeys
	}
	return s
}

type screen struct {
	backend.Reader
	access Access
	can    backend.Capabilities
}

func (a Access) sift(b *backend.Batch) {
	if b.Items = slices.DeleteFunc(b.Items, func(item backend.Item) bool { return !a.Shows(item.Record) }); len(b.Items) == 0 {
		b.Skipped = 0
	}
}

func (s *screen) Capabilities() *backend.Capabilities { return &s.can }

func (s *screen) Read(ctx context.Context, span backend.Span, into *backend.Batch) (layout.QueueOffset, error) {
	defer s.access.sift(into)
	return s.Reader.Read(ctx, span, into)
}

func (s *screen) Get(ctx context.Context, ids []layout.ID, into *backend.Batch) (int, error) {
	defer s.access.sift(into)
	return s.Reader.Get(ctx, ids, into)
}

// HasKey has to read the matches, until it finds one that shows.
func (s *screen) HasKey(ctx context.Context, query backend.KeyQuery) (bool, error) {
	matches := func(item backend.Item) bool { return item.SysFlag().Queued() && query.Matches(item.Record) }
	batch := backend.Batch{SkipBodies: true, Limit: 16 << 10}
	for after := (*layout.ID)(nil); ; {
		page, partial := s.Find(ctx, query, after)
		if len(page) == 0 || partial != nil && !errors.Is(partial, backend.ErrPartial) {
			return false, partial
		}
		for after = &page[len(page)-1]; len(page) > 0; {
			n, err := s.Get(ctx, page, &batch)
			if err != nil || n == 0 {
				return false, err
			}
			if page = page[n:]; slices.ContainsFunc(batch.Items, matches) {
				return true, nil
			}
		}
		if partial != nil {
			return false, partial
		}
	}
}

func (s *screen) recentKeys(ctx context.Context, entries int) ([]string, error) {
	keys, err := s.Reader.Capabilities().RecentKeys(ctx, entries)
	return slices.DeleteFunc(keys, func(key string) bool {
		shows, _ := s.HasKey(ctx, backend.KeyQuery{Keys: []string{key}}) // a key that cannot be checked stays hidden
		return !shows
	}), err
}

// files can be embedded without hiding its method Files.
type files = backend.Files

type screenedFiles struct {
	files
	access Access
}

func (f screenedFiles) ReadFile(ctx context.Context, kind backend.FileKind, name string, from int64, into *backend.Batch) (int64, error) {
	defer f.access.sift(into)
	return f.files.ReadFile(ctx, kind, name, from, into)
}
