package group

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/layout"
)

// Whatever a row of the journal says, the group starts, and its lag stays within its messages.
func FuzzEntry(f *testing.F) {
	f.Add(int64(0), int64(0), int32(0), 0, []byte{0b1010_0110, 0xFF})
	f.Add(int64(-1), int64(-1024), int32(0), 0, []byte{0xFF})
	f.Add(int64(0), int64(-3), int32(0), 99, []byte{})
	f.Fuzz(func(t *testing.T, base, offset int64, queue int32, attempts int, acked []byte) {
		const messages = 12
		r := newRig(t, "g", 1)
		r.add(0, messages)
		must(t, r.store.Sync(ctx))
		e := row{
			rowOwner: rowOwner{Group: "g", Topic: "t", Epoch: r.epoch, Queue: queue}, Attempts: attempts,
			Base: layout.QueueOffset(base), Offset: layout.QueueOffset(offset),
		}
		if copy(e.Acked[:], acked); bitsOf(slices.Collect(e.Acked.within(pageSpan(1)))) != e.Acked {
			t.Fatalf("%x does not survive a round trip", e.Acked)
		}
		must(t, r.service.journal.Put(e.key(), e))
		r.restart(r.disk.Kill())
		if lag := r.lag(); lag < 0 || lag > messages || len(r.pending()) > int(lag) {
			t.Fatalf("the lag is %d, with %d pending", lag, len(r.pending()))
		}
	})
}

func TestRowsKeepTheirBytes(t *testing.T) {
	r := row{
		rowOwner: rowOwner{"g", "t", 7, "b", 2}, Base: 3, At: time.Unix(1e9, 0).UTC(), Offset: 1024, Acked: pageBits{1},
		Attempts: 4, DeadLetter: deadletter.Mark{Broker: "c", Queue: 5, Epoch: 8, From: 9},
	}
	want := `{"group":"g","topic":"t","epoch":7,"broker":"b","queue":2,"base":3,"at":"2001-09-09T01:46:40Z","offset":1024,` +
		`"acked":"AQ` + strings.Repeat("A", 169) + `=","attempts":4,"dead_letter":{"broker":"c","queue":5,"epoch":8,"from":9}}`
	if got, err := json.Marshal(r); err != nil || string(got) != want || r.key() != "g/t/7/b/2/attempts/1024" {
		t.Errorf("got %s under %s: %v", got, r.key(), err)
	}
	if got, _ := json.Marshal(row{}); string(got) != `{"group":"","topic":"","epoch":0,"queue":0,"base":0,"offset":0}` {
		t.Errorf("an empty row is %s", got)
	}
}

// No real row has both ranges and attempts. Here the ranges stand for a field that Claim does not know.
func TestAClaimKeepsTheRestOfItsRow(t *testing.T) {
	r := newRig(t, "g", 1)
	r.add(0, 1)
	want := row{rowOwner: rowOwner{Group: "g", Topic: "t", Epoch: r.epoch}, Attempts: 1, Acked: pageBits{42}}
	must(t, r.service.journal.Put(want.key(), want))
	r.restart(r.disk.Kill())
	must(t, r.Claim(ctx, at(0, 0), "x"))
	r.restart(r.disk.Kill())
	want.Attempts++
	if got := r.progress.queues[at(0, 0).Queue].attempts[0]; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestADeletedGroupLeavesNoTrace(t *testing.T) {
	r := newRig(t, "secret", 1)
	r.add(0, 2)
	must(t, r.Acknowledge(ctx, at(0, 1)))
	r.step()
	if text := r.journalText(); !strings.Contains(text, "secret") || strings.Contains(text, `"at"`) {
		t.Fatalf("the journal is %q", strings.TrimRight(text, "\x00"))
	}
	must(t, r.service.Delete(ctx, "secret"))
	if r.step(); strings.Contains(r.journalText(), "secret") {
		t.Error("the journal still names the group")
	}
}
