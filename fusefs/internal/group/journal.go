package group

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/internal/journal"
	"mqfs/layout"
)

// A row of the journal holds the acknowledged ranges of one page, the attempts at one message,
// what has been done with a page of dead letters, or the history of a subscription's tags.
type row struct {
	rowOwner
	// Base was the back end's offset. If that is lower now, the group has been moved back and the row is void.
	Base layout.QueueOffset `json:"base"`
	// At is when the queue last had an acknowledgement out of order. Only a leased subscription sets it.
	At time.Time `json:"at,omitzero"`

	Offset   layout.QueueOffset `json:"offset"` // of the message, or the first of the page
	Acked    pageBits           `json:"acked,omitzero"`
	Attempts int                `json:"attempts,omitzero"`
	// Untried means that there have been none. Attempts is 1 all the same, as it tells the kind of row.
	Untried bool `json:"untried,omitzero"`
	// Reason is how the last attempt ended, and Returned when, for as long as its retry delay lasts.
	Reason   deadletter.Reason `json:"reason,omitzero"`
	Returned moment            `json:"returned,omitzero"`
	// DeadLetter is set before the message is copied to the dead letters, so that no restart copies it again.
	DeadLetter deadletter.Mark `json:"dead_letter,omitzero"`

	Letters letterPage `json:"letters,omitzero"`
	Tags    tagHistory `json:"tags,omitzero"`
}

// noQueue is the Queue of a row that belongs to a whole subscription.
const noQueue = -1

// A rowOwner is one queue of one subscription.
type rowOwner struct {
	Group  string        `json:"group"`
	Topic  string        `json:"topic"`
	Epoch  backend.Epoch `json:"epoch"`
	Broker string        `json:"broker,omitzero"`
	Queue  int32         `json:"queue"`
}

func (o rowOwner) queue() backend.Queue {
	return backend.Queue{Topic: o.Topic, Broker: o.Broker, ID: o.Queue}
}

func (r row) key() string {
	kind := "acked"
	switch {
	case r.Attempts > 0:
		kind = "attempts"
	case r.Letters.Epoch != 0:
		kind = "letters"
	case r.Queue == noQueue:
		kind = "tags"
	}
	return fmt.Sprintf("%s/%s/%d/%s/%d/%s/%d", r.Group, r.Topic, r.Epoch, r.Broker, r.Queue, kind, r.Offset)
}

func bySubscription(rows map[string]row) map[subID][]row {
	sorted := map[subID][]row{}
	for _, r := range slices.SortedFunc(maps.Values(rows), func(a, b row) int { return cmp.Compare(a.Offset, b.Offset) }) {
		id := subID{r.Group, r.Topic}
		sorted[id] = append(sorted[id], r)
	}
	return sorted
}

// A rowTable is a journal.Table, or noTable.
type rowTable interface {
	Put(key string, r row) error
	Delete(key string) error
	Sync() error
	Compact() error
	Close() error
}

// noTable keeps nothing. It serves a read-only back end.
type noTable struct{}

func (noTable) Put(string, row) error { return nil }
func (noTable) Delete(string) error   { return nil }
func (noTable) Sync() error           { return nil }
func (noTable) Compact() error        { return nil }
func (noTable) Close() error          { return nil }

func deleteRows(table rowTable, rows ...row) error {
	for _, r := range rows {
		if err := table.Delete(r.key()); err != nil {
			return err
		}
	}
	return nil
}

// An ackJournal holds the rows of all subscriptions.
type ackJournal struct {
	rowTable
	needsScrub atomic.Bool // the file still names a group or topic that was deleted
}

// openJournal also returns the rows that it finds.
func openJournal(o Options) (*ackJournal, map[subID][]row, error) {
	table, err := journal.Open[row](o.FS, o.journalPath())
	if err != nil {
		return nil, nil, fmt.Errorf("cannot open the groups' acknowledgements: %w", err)
	}
	if n := table.Damaged(); n > 0 {
		o.Report("groups", fmt.Errorf("%d changes in %s are damaged, so some acknowledged messages may be delivered again", n, o.journalPath()))
	}
	return &ackJournal{rowTable: table}, bySubscription(maps.Collect(table.All())), nil
}

// scrub rewrites the file if it needs that.
func (j *ackJournal) scrub() error {
	if j.needsScrub.Swap(false) {
		return j.Compact()
	}
	return nil
}
