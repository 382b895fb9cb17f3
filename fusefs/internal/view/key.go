package view

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"unsafe"

	"mqfs/backend"
	"mqfs/layout"
)

// Key selects the messages that have a key, named as in a path, oldest first. The topic "" is every topic.
func Key(b backend.Reader, topic, name string) Selection {
	return keySelection{newSource(b), backend.KeyQuery{Topic: topic, Keys: keySpellings(name)}}
}

// HasKey reports whether Key would select any message.
func HasKey(ctx context.Context, b backend.Reader, topic, name string) (bool, error) {
	return b.HasKey(ctx, backend.KeyQuery{Topic: topic, Keys: keySpellings(name)})
}

type keySelection struct {
	source
	query backend.KeyQuery
}

func (s keySelection) start(ctx context.Context) (cursor, error) {
	epoch, err := s.topicEpoch(ctx)
	if err != nil {
		return nil, err
	}
	return &keyCursor{keySelection: s, epoch: epoch}, nil
}

func (s keySelection) topicEpoch(ctx context.Context) (backend.Epoch, error) {
	if s.query.Topic == "" {
		return 0, nil
	}
	info, err := s.backend.QueueAt(ctx, s.query.Topic, 0)
	return info.Epoch, err
}

// keyCursor reads the candidates that the Index gives, a page at a time, and drops those that only share a hash.
type keyCursor struct {
	keySelection
	epoch   backend.Epoch // of the topic at the start, so that a new topic of that name is not read in its place
	after   *layout.ID    // the last candidate that was checked
	page    []layout.ID   // the candidates that follow it
	batch   backend.Batch
	partial error // returned at the end, if the back end could not find every match
	// skims leaves out long bodies, for a caller that only measures. The batch says how long that was.
	skims bool
}

func (c *keyCursor) next(ctx context.Context) ([]backend.Item, error) {
	for ctx.Err() == nil {
		if len(c.page) == 0 {
			if err := c.nextPage(ctx); err != nil || len(c.page) == 0 {
				c.batch = backend.Batch{}
				return nil, cmp.Or(notFoundAsGone(err, c.query.Topic), c.partial)
			}
		}
		growBatch(ctx, &c.batch, maxBatch)
		n, err := c.get(ctx)
		if err != nil || n == 0 {
			return nil, err
		}
		c.after, c.page = new(c.page[n-1]), c.page[n:]
		if items := slices.DeleteFunc(c.batch.Items, c.rejects); len(items) > 0 {
			return items, nil
		}
	}
	return nil, ctx.Err()
}

func (c *keyCursor) get(ctx context.Context) (n int, err error) {
	c.batch.SkipBodies = c.skims
	if n, err = c.backend.Get(ctx, c.page, &c.batch); err == nil && c.batch.Skipped > 0 && c.rejects(c.batch.Items[0]) {
		c.batch.SkipBodies = false // only a record's checksum tells another key from a damaged one
		return c.backend.Get(ctx, c.page[:n], &c.batch)
	}
	return n, err
}

func (c *keyCursor) nextPage(ctx context.Context) error {
	page, err := c.backend.Find(ctx, c.query, c.after)
	if errors.Is(err, backend.ErrPartial) {
		c.partial = err
	} else if err != nil {
		return err
	}
	if epoch, err := c.topicEpoch(ctx); err != nil || epoch != c.epoch {
		return cmp.Or(err, topicGoneError(c.query.Topic))
	}
	c.page = page
	return nil
}

func (c *keyCursor) rejects(item backend.Item) bool {
	return !item.SysFlag().Queued() || !c.query.MatchesItem(item)
}

func (c *keyCursor) clone() cursor {
	return &keyCursor{keySelection: c.keySelection, epoch: c.epoch, after: c.after, partial: c.partial}
}

func (c *keyCursor) memory() int {
	return c.batch.Memory() + len(c.page)*int(unsafe.Sizeof(layout.ID{}))
}

func (*keyCursor) skipsDeleted() bool { return true }

const maxName = 255

var (
	toName   = strings.NewReplacer("/", "%2F", "\x00", "%00")
	fromName = strings.NewReplacer("%2F", "/", "%2f", "/", "%2E", ".", "%2e", ".", "%00", "\x00")
)

// KeyName returns the file name under which a stored key is listed. There is
// none if it would be over 255 bytes, or if looking it up would not find the key.
func KeyName(stored string) (name string, ok bool) {
	name = toName.Replace(stored)
	if name == "." || name == ".." {
		name = strings.Repeat("%2E", len(name))
	}
	return name, name != "" && len(name) <= maxName && slices.Contains(keySpellings(name), stored)
}

func keySpellings(name string) []string { return spellings(name, layout.AppendEscapedKey) }
func tagSpellings(name string) []string { return spellings(name, layout.AppendEscapedText) }

// spellings returns the stored texts that a file name may stand for: with KeyName's escapes kept, and undone.
func spellings(name string, escape func(dst, text []byte) []byte) []string {
	stored := string(escape(nil, []byte(name)))
	return slices.Compact([]string{stored, fromName.Replace(stored)})
}
