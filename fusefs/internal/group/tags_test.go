package group

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"mqfs/backend"
	"mqfs/layout"
)

// addTagged adds a message for each tag, whose body is its name and some padding.
func (r *rig) addTagged(queue, padding int, tags ...string) {
	messages, next := make([]backend.Message, len(tags)), r.next(queue)
	for i, tag := range tags {
		body := append([]byte(nameOf(at(queue, next+i))), bytes.Repeat([]byte(" "), padding)...)
		messages[i] = backend.Message{Body: body, Properties: layout.Properties{}.With(layout.PropTags, tag)}
	}
	_, err := r.store.Append(ctx, at(queue, 0).Queue, 0, messages)
	must(r.t, err)
}

func (r *rig) setTags(tags ...string) {
	r.tags = tags
	must(r.t, r.service.UpdatePolicy(ctx, r.group, "t"))
}

func (r *rig) consumeAll() []string {
	feed := r.Feed(ctx, lines, false)
	defer feed.Close()
	var text []byte
	for buffer := make([]byte, 64<<10); ; {
		n, err := feed.ReadAt(ctx, buffer, int64(len(text)))
		if must(r.t, err); n == 0 {
			return strings.Fields(string(text))
		}
		text = append(text, buffer[:n]...)
	}
}

func TestSkippingReadsNoBodies(t *testing.T) {
	const padding = 20 << 10
	r := newRig(t, "g", 1)
	r.addTagged(0, padding, "other", "BB", "other", "Aa", "BB", "Aa")
	r.setTags("Aa")
	r.expectPending("0-3", "0-5")
	lag := r.lag()
	if _, read := r.store.Traffic().Out.Totals(); lag != 2 || read > padding {
		t.Errorf("a lag of %d took reading %d bytes", lag, read)
	}
	got := r.consumeAll()
	if _, read := r.store.Traffic().Out.Totals(); len(got) != 2 || read > 3*padding {
		t.Errorf("consuming %v took reading %d bytes", got, read)
	}
}

func TestALongBacklogIsSiftedAsItIsNeeded(t *testing.T) {
	const matches = 3 * maxPending
	r := newRig(t, "g", 2)
	r.addTagged(0, 0, slices.Repeat([]string{"b", "a"}, matches-1)...)
	r.addTagged(1, 0, "b", "a")
	r.setTags("a")
	last := at(0, r.next(0)-1)
	if names := r.pending(); len(names) != maxPending || names[maxPending-1] != "1-1" || r.lag() != matches {
		t.Fatalf("%d are listed, with a lag of %d", len(names), r.lag())
	}
	expectError(t, r.Acknowledge(ctx, at(0, int(last.Offset)-1)), backend.ErrNotFound)
	must(t, r.Acknowledge(ctx, last))
	if q := r.progress.queues[last.Queue]; len(q.skipped.spans) > maxPending+pageSize || r.progress.ahead.Load() != 1 || r.lag() != matches-1 {
		t.Errorf("%d runs are skipped and %d messages are ahead, with a lag of %d", len(q.skipped.spans), r.progress.ahead.Load(), r.lag())
	}
	if got := r.consumeAll(); len(got) != matches-1 || r.lag() != 0 || r.progress.ahead.Load() != 0 {
		t.Errorf("%d were consumed, and %d are left", len(got), r.lag())
	}
}

// Whatever the tags have been, a message from the offset on is pending if it has one of the present ones.
func TestTagsChangeAmongClaimsAndCrashes(t *testing.T) {
	choices := [][]string{nil, {"Aa"}, {"BB"}, {"Aa", "c"}}
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, random := newRig(t, "g", 1), rand.New(rand.NewPCG(seed, 1))
			var tags []string
			claimed, done := map[string]bool{}, map[string]bool{}
			for range 150 {
				pending := r.pending()
				offset := random.IntN(len(tags) + 1)
				name := nameOf(at(0, offset))
				switch n := random.IntN(20); {
				case n < 5:
					tags = append(tags, []string{"Aa", "BB", "c", ""}[random.IntN(4)])
					r.addTagged(0, 0, tags[len(tags)-1])
				case n < 8:
					r.setTags(choices[random.IntN(len(choices))]...)
				case n == 8:
					r.step()
					r.restart(r.disk.Kill())
					clear(claimed)
				case n == 9 && seed%2 == 0:
					if got := r.consumeAll(); !slices.Equal(got, pending) {
						t.Fatalf("consumed %v of %v", got, pending)
					}
					for _, name := range pending {
						done[name] = true
					}
				case claimed[name] && n < 15:
					must(t, r.Finish(ctx, name))
					claimed[name], done[name] = false, true
				case claimed[name]:
					must(t, r.PutBack(ctx, name))
					claimed[name], done[name] = false, slices.Contains(r.deadLetters(), name)
				case !slices.Contains(pending, name):
					expectError(t, r.Claim(ctx, at(0, offset), name), backend.ErrNotFound)
				case r.Attempts(at(0, offset)) < policy.MaxAttempts-1:
					must(t, r.Claim(ctx, at(0, offset), name))
					claimed[name] = true
				}
				var want []string
				offsets, err := r.Offsets(ctx)
				must(t, err)
				for i, tag := range tags {
					name, wanted := nameOf(at(0, i)), r.tags == nil || slices.Contains(r.tags, tag)
					if passed := i < int(offsets[0].Offset); passed && (claimed[name] || slices.Contains(pending, name) && wanted && !done[name]) {
						t.Fatalf("the offset has passed %s", name)
					} else if !passed && wanted && !done[name] && !claimed[name] {
						want = append(want, name)
					}
				}
				r.expectPending(want...)
				claims, err := r.Claims(ctx)
				if must(t, err); r.lag() != int64(len(want)+len(claims)) {
					t.Fatalf("the lag is %d, with %v and %v", r.lag(), want, claims)
				}
			}
		})
	}
}
