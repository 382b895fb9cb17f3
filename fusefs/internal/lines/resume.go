package lines

import (
	"slices"

	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/producer"
)

// state is a Writer between two calls, for a successor.
type state struct {
	To         producer.Destination
	Final      *producer.Destination
	Tail       draft.Snapshot
	Unfinished bool
	JSON       *jsonState
	Failure    *handover.Failure
	// LastWrite is the request of the last write before this state was kept. If that comes again, it has been served and only lacks its answer.
	LastWrite uint64
}

// jsonState has the fields of a jsonFormat that the lines so far have set.
type jsonState struct {
	Done        int64
	Sealed      *producer.Destination
	EndsInBrace bool
	Credit      int64
	Reported    []string
}

var states = handover.DefineSlot[state]("lines")

// DraftsInUse returns the unfinished lines of the files that the last process had open.
func DraftsInUse(log *handover.Log) (drafts []draft.Snapshot) {
	for _, s := range states.In(log).All() {
		drafts = append(drafts, s.Tail)
	}
	return drafts
}

// keep records the writer's state, and only then retires the drafts that the last record refers to. It needs mu.
func (w *Writer) keep() {
	if w.kept.InUse() {
		s := state{
			To: w.to, Final: w.final, Tail: w.tail.Snapshot(w.Unfinished()), Unfinished: w.Unfinished(),
			Failure: handover.FailureOf(w.err), LastWrite: w.lastWrite,
		}
		if j, ok := w.format.(*jsonFormat); ok {
			s.JSON = &jsonState{Done: j.done, EndsInBrace: j.endsInBrace, Credit: j.credit, Reported: slices.Clip(j.reported)}
			if j.sealed != nil {
				s.JSON.Sealed = new(*j.sealed)
			}
		}
		w.kept.Put(s)
	}
	w.retireSpent()
}

func (w *Writer) retireSpent() {
	for _, d := range w.spent {
		w.drafts.Retire(d)
	}
	w.spent = nil
}

// startLine gives the writer an empty tail, as the last one has become a message.
func (w *Writer) startLine() {
	if w.tail.OnDisk() {
		w.spent, w.tail = append(w.spent, w.tail), w.drafts.New()
	} else {
		w.tail.Reset()
	}
}

// resume goes on from the last process's state. Its lines are on disk, as opening a store syncs the log.
func (w *Writer) resume(s state) {
	w.to, w.tail, w.err, w.lastWrite = s.To, w.drafts.Resume(s.Tail), s.Failure.Err(), s.LastWrite
	w.final = s.Final
	w.unfinished.Store(s.Unfinished)
	w.producer.SetMetadata(&w.to, w.to.Metadata) // the limit on a body may have changed
	if j, ok := w.format.(*jsonFormat); ok && s.JSON != nil {
		j.done, j.endsInBrace, j.credit, j.reported = s.JSON.Done, s.JSON.EndsInBrace, s.JSON.Credit, slices.Clone(s.JSON.Reported)
		if s.JSON.Sealed != nil {
			j.sealed = new(*s.JSON.Sealed)
		}
	}
}
