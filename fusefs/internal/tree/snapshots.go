package tree

import (
	"cmp"
	"context"
	"hash/maphash"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"mqfs/fusefs/internal/handover"
)

// rememberedTexts is how many files of one row have their times kept. Any other looks newly changed.
const rememberedTexts = 4096

var texts = handover.DefineSlot[[]byte]("texts")

// snapshot completes the row of a file whose text is made when it is opened.
func snapshot(r row, render func(ctx context.Context, n *Node) ([]byte, error)) *row {
	times := newTextTimes()
	r.mode, r.exclusive, r.hint = modeFile, true, cmp.Or(r.hint, hintWrite)
	r.read = func(ctx context.Context, n *Node) (_ Content, err error) {
		kept := texts.Of(ctx)
		b, ok := kept.Get()
		if !ok {
			b, err = render(ctx, n)
			kept.Put(b)
		}
		if r.alwaysNew {
			return datedText{text{bytes: b}, time.Now()}, err
		}
		return datedText{text{bytes: b}, times.since(n.contentName(), b)}, err
	}
	r.measure = func(ctx context.Context, _ Caller, n *Node) (Content, error) { return r.read(ctx, n) }
	return &r
}

type datedText struct {
	text
	changed time.Time
}

func (t datedText) describe(_ *Node, a Attr) Attr { return a.modifiedAt(t.changed) }

// textTimes gives a text the time when it was first seen as it is. Without that, rsync would skip one that has changed but kept its size.
type textTimes struct {
	seed maphash.Seed
	last *lru.Cache[string, seenText]
}

type seenText struct {
	hash  uint64
	since time.Time
}

func newTextTimes() textTimes {
	last, _ := lru.New[string, seenText](rememberedTexts) // which fails only for a size below 1
	return textTimes{maphash.MakeSeed(), last}
}

func (t textTimes) since(path string, text []byte) time.Time {
	hash := maphash.Bytes(t.seed, text)
	seen, ok := t.last.Get(path)
	if !ok || seen.hash != hash {
		seen = seenText{hash, time.Now()}
		t.last.Add(path, seen)
	}
	return seen.since
}
