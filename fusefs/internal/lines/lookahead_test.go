package lines

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"mqfs/backend"
	. "mqfs/fusefs/internal/ingest/ingesttest"
	"mqfs/fusefs/internal/producer"
)

func TestALongWriteOfJSONGivesWhatShortOnesDo(t *testing.T) {
	const count = 400
	var plain []string
	for i := range count {
		plain = append(plain, fmt.Sprintf(`{"keys":["k%d"],"body":"%d\t%s"}`+"\n", i, i, strings.Repeat(".", minLookahead/count)))
	}
	// outcome is all that a writer can see.
	outcome := func(pieces ...string) (seen []string) {
		r := newRig(t, Mode{})
		r.config.Notice = func(_, cause, _ string) { seen = append(seen, cause) }
		Must(t, r.Store.EnsureTopic(ctx, First.Topic, 3))
		w := r.openJSON(producer.Target{})
		var err error
		for _, piece := range pieces {
			err = w.Write(ctx, []byte(piece))
		}
		seen = append(seen, fmt.Sprint(err))
		for id := range int32(3) {
			for _, m := range r.Messages(backend.Queue{Topic: First.Topic, ID: id}) {
				seen = append(seen, fmt.Sprint(id, m.Body))
			}
		}
		return seen
	}
	for _, odd := range []string{"", "\r\n", "{\"body\":\n", `{"body":"x","priority":1}` + "\n", `{"body":"x","queue":2}` + "\r\n"} {
		for _, at := range []int{1, count / 2, count/2 + 1, count - 50, count} {
			lines := slices.Insert(slices.Clone(plain), at, odd)
			got, want := outcome(lines[0][:9], strings.Join(lines, "")[9:]), outcome(lines...)
			if !slices.Equal(got, want) || len(want) <= at {
				t.Errorf("with %q after line %d, one write gives %.80q and %d more, and single lines %.80q and %d more", odd, at, got[0], len(got)-1, want[0], len(want)-1)
			}
		}
	}
}
